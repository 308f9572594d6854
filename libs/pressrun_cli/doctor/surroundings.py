"""Checks of the folders and the other servers that settings name."""

import os
import tempfile
from pathlib import Path

from pressrun.runtime.errors import FailedPrecondition, Unavailable
from pressrun.runtime.settings import Settings
from pressrun.runtime.tasks.scratch import scratch_root
from pressrun.runtime.telemetry.exporting import collector_variable
from pressrun_catalog.settings import CatalogSettings
from pressrun_cli.doctor.stores import room_in


def temp_folder(settings: Settings) -> str:
    try:
        with scratch_root(settings.temp_dir) as root:
            (root / "probe").write_bytes(b"ping")
    except OSError as error:
        raise FailedPrecondition(
            "TEMP_UNUSABLE",
            f"Workers cannot write in {settings.temp_dir or tempfile.gettempdir()}: "
            f"{error.strerror}. Set PRESSRUN_TEMP_DIR to a folder where they can.",
        ) from None
    return room_in(root.parent, "PRESSRUN_TEMP_DIR")


def file_roots() -> str:
    settings = CatalogSettings.load()
    lists = [settings.file_roots, *settings.account_file_roots.values()]
    roots = [Path(part) for text in lists for part in text.split(os.pathsep) if part]
    for root in roots:
        if not (root.is_dir() and os.access(root, os.R_OK | os.X_OK)):
            raise FailedPrecondition(
                "ROOT_UNREADABLE",
                f"{root} is not a folder that this user can read. Create or mount it, or correct "
                "PRESSRUN_FILE_ROOTS or PRESSRUN_ACCOUNT_FILE_ROOTS.",
            )
    return ", ".join(map(str, roots)) or "none set"


def collector() -> str:
    from pressrun.runtime.telemetry.otlp import collector_takes_spans

    if not collector_takes_spans():
        raise Unavailable(
            "COLLECTOR_UNAVAILABLE",
            f"The collector takes no spans. Start it, or correct {collector_variable()}: Pressrun "
            "sends OTLP over HTTP, usually to port 4318.",
        )
    return "the collector takes spans"
