"""`up`, `serve`, `worker` and `bootstrap`."""

from enum import StrEnum
from typing import Annotated

import typer


class ServiceName(StrEnum):
    CATALOG = "catalog"
    SCHEDULER = "scheduler"
    REFRESHER = "refresher"
    RENDERER = "renderer"
    DELIVERY = "delivery"


class WorkerKind(StrEnum):
    REFRESHER = "refresher"
    RENDERER = "renderer"


def up(
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="Default: 7710. 0 takes a free one."),
    ] = None,
    workers: Annotated[
        int, typer.Option(min=1, max=64, help="Refresher workers, and as many renderer workers.")
    ] = 2,
    host: Annotated[
        str, typer.Option(help="The interface to listen on. 0.0.0.0 lets other machines in.")
    ] = "127.0.0.1",
) -> None:
    """Run all services and workers, until Ctrl-C or SIGTERM.

    Everything is kept under PRESSRUN_HOME. The first start creates an account and an
    administrator, whose token the other commands then find there.
    """
    from pressrun_cli.hosting.embedded import installation
    from pressrun_cli.hosting.process import run_until_stopped

    run_until_stopped(installation(port, workers, host))


def serve(
    service: ServiceName,
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Default: PRESSRUN_<SERVICE>_ADDRESS."),
    ] = None,
) -> None:
    """Run one service of a cluster."""
    from pressrun_cli.hosting.cluster import one_service
    from pressrun_cli.hosting.process import run_until_stopped

    run_until_stopped(one_service(service.value, listen), name=f"pressrun-{service}")


def worker(
    kind: WorkerKind, supervised: Annotated[bool, typer.Option(hidden=True)] = False
) -> None:
    """Run one worker replica."""
    from pressrun_cli.hosting.process import run_until_stopped
    from pressrun_cli.hosting.workers import one_worker

    run_until_stopped(one_worker(kind.value), supervised, name=f"pressrun-{kind}-worker")


def bootstrap(
    account: Annotated[
        str | None, typer.Option(help="The account's name. Default: default.")
    ] = None,
    administrator: Annotated[str, typer.Option(help="The administrator's name.")] = "admin",
    recover: Annotated[
        bool,
        typer.Option("--recover", help="Give an existing administrator a new token instead."),
    ] = False,
) -> None:
    """Create a cluster's first account and administrator, and print the token."""
    import asyncio

    from pressrun_cli.hosting.cluster import administrator_token

    print(asyncio.run(administrator_token(account, administrator, recover)))
