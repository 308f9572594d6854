"""What differs between two states of a resource, for people."""

from collections.abc import Iterator
from difflib import unified_diff
from itertools import islice
from typing import Any

from pressrun.runtime.rpc.updates import settable_fields
from pressrun_cli.display import field_text


def changed_fields(before: Any, after: Any) -> list[str]:
    """Both are the server's replies, so neither holds a secret."""
    lines = [
        line
        for name in settable_fields(after)
        for line in _difference(name, field_text(before, name), field_text(after, name))
    ]
    return lines or ["a secret, or its owner"]


def _difference(name: str, old: str, new: str) -> Iterator[str]:
    if old == new:
        return
    if "\n" not in old + new:
        yield f"{name}: {old or '(none)'} -> {new or '(none)'}"
        return
    yield f"{name}:"
    diff = unified_diff(old.splitlines(), new.splitlines(), n=1, lineterm="")
    yield from (f"  {line}" for line in islice(diff, 2, None) if not line.startswith("@@"))
