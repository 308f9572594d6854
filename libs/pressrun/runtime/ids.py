"""Ids that Pressrun makes, and names that users choose."""

import re
import secrets
import time

from pressrun.runtime.errors import InvalidArgument

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")


def new_id() -> str:
    """26 hex digits that sort by the microsecond in which they were made."""
    return f"{time.time_ns() // 1000:014x}{secrets.token_hex(6)}"


def check_name(kind: str, name: str) -> None:
    if not _NAME.fullmatch(name):
        raise InvalidArgument(
            "BAD_NAME",
            f"{name[:80]!r} cannot name a {kind}. Use 1 to 63 letters, digits, dots, hyphens and "
            "underscores, starting with a letter or a digit.",
        )
