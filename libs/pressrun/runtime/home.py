"""What `pressrun up` saves in the home, readable by its owner alone."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from pressrun.runtime.errors import DataLoss

CLIENT_FILE = "client.json"
"""The address, and the first administrator's token."""
SECRETS_FILE = "secrets.json"
"""The service token and the secret key."""


def read_saved(path: Path) -> dict[str, str]:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError):
        raise DataLoss("HOME_DAMAGED", f"{path} is damaged. Restore it from a backup.") from None


def save_privately(path: Path, values: Mapping[str, str]) -> None:
    unfinished = path.with_suffix(".new")
    with os.fdopen(os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        json.dump(values, file, indent=2)
        file.flush()
        os.fsync(file.fileno())
    unfinished.replace(path)
