"""The names that outputs download under. Values go into them, and must not make a path."""

import re
from collections.abc import Callable, Sequence
from zoneinfo import ZoneInfo

from pressrun.definition.model import Output
from pressrun.runtime.errors import FailedPrecondition, PressrunError
from pressrun.tables.templates import Placeholder, fill

_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|\u202a-\u202e\u2066-\u2069]')
_MAX_BYTES = 200


def filenames(
    outputs: Sequence[Output], lookup: Callable[[Placeholder], object], zone: ZoneInfo
) -> list[str]:
    names: dict[str, str] = {}
    for output in outputs:
        try:
            stem = fill(output.filename, lookup, zone) if output.filename else output.name
        except PressrunError as error:
            raise error.within(f"The filename of {output.name}.{output.extension}") from None
        stem = _UNSAFE.sub("-", stem).encode()[:_MAX_BYTES].decode(errors="ignore").strip(". ")
        name = f"{stem or output.name}.{output.extension}"
        # Many file systems ignore letter case, and one download would replace the other.
        if name.casefold() in names:
            raise FailedPrecondition(
                "FILENAME_CLASH", f"Two outputs are both named {name}. Change a `filename`."
            )
        names[name.casefold()] = name
    return list(names.values())
