"""Writes a folder for the user to edit, without touching what is theirs."""

import os
from collections.abc import Mapping
from pathlib import Path

from pressrun.runtime.errors import AlreadyExists
from pressrun.runtime.whole_file import whole_file


def write_new_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Writes nothing if any of them exists."""
    for name in files:
        if os.path.lexists(folder / name):
            raise AlreadyExists(
                "FILE_EXISTS", f"{folder / name} exists already. Move it, or choose another folder."
            )
    for name, content in files.items():
        with whole_file(folder / name) as file:
            file.write(content)
