"""`migrate` and `doctor`."""

from typing import Annotated

import typer

from pressrun_cli.commands.servers import ServiceName


def migrate(
    services: Annotated[
        list[ServiceName] | None, typer.Argument(help="Default: every service.")
    ] = None,
) -> None:
    """Bring the services' tables up to date.

    Each service does this as it starts. Any number of processes may do it at once.
    """
    import asyncio

    from pressrun.runtime.settings import SERVICES
    from pressrun_cli.hosting.cluster import migrate_service

    if services and ServiceName.CONSOLE in services:
        print("console: has no tables")
    for name in SERVICES:
        if not services or name in services:
            print(f"{name}: {'migrated' if asyncio.run(migrate_service(name)) else 'up to date'}")


def doctor(
    dependencies_only: Annotated[
        bool,
        typer.Option("--dependencies-only", help="Don't expect the services to be running."),
    ] = False,
) -> None:
    """Check the settings, all that they name, and the services. Say what to fix.

    Run it with the environment of the process in question. The exit status is 1 if a check fails.
    """
    import asyncio
    import logging

    from pressrun_cli.doctor.examination import examine
    from pressrun_cli.doctor.findings import Verdict

    logging.disable()  # Libraries would log what the findings say better.
    findings = asyncio.run(examine(with_services=not dependencies_only))
    width = max(len(finding.subject) for finding in findings)
    for finding in findings:
        print(f"{finding.verdict:<5} {finding.subject:<{width}}  {finding.text}")
    if any(finding.verdict is Verdict.FAIL for finding in findings):
        raise typer.Exit(1)
