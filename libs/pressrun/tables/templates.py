"""Text with values in it: `Sales since {from:d MMM yyyy}`."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from pressrun.runtime.errors import InvalidArgument
from pressrun.tables.formats import check_format, format_value

_PIECE = re.compile(r"\{\{|\}\}|\{[^{}]*\}|[{}]|[^{}]+")


@dataclass(frozen=True)
class Placeholder:
    """`{name}` or `{name.column}`, either with an optional `:pattern`."""

    name: str
    column: str | None = None
    pattern: str | None = None

    def __str__(self) -> str:
        column = "" if self.column is None else f".{self.column}"
        pattern = "" if self.pattern is None else f":{self.pattern}"
        return f"{{{self.name}{column}{pattern}}}"


def placeholders(template: str) -> list[Placeholder]:
    """Those of a template, in order. Raises `InvalidArgument` for a stray brace or a bad format."""
    return [piece for piece in _pieces(template) if isinstance(piece, Placeholder)]


def fill(template: str, lookup: Callable[[Placeholder], object], zone: ZoneInfo) -> str:
    """Replace each placeholder with the value that `lookup` gives. Braces in values stay text."""
    return "".join(
        piece if isinstance(piece, str) else _shown(piece, lookup(piece), zone)
        for piece in _pieces(template)
    )


def _shown(placeholder: Placeholder, value: object, zone: ZoneInfo) -> str:
    try:
        return format_value(value, placeholder.pattern, zone)
    except InvalidArgument as error:
        raise error.within(str(placeholder)) from None


def _pieces(template: str) -> Iterator[str | Placeholder]:
    for piece in _PIECE.findall(template):
        if piece in ("{{", "}}"):
            yield piece[0]
        elif piece in ("{", "}"):
            raise InvalidArgument(
                "BAD_TEMPLATE",
                f"The text `{template}` has a {piece} without its partner. "
                f"Write {{name}} for a value, or {piece * 2} for the brace itself.",
            )
        else:
            yield _placeholder(piece) if piece.startswith("{") else piece


def _placeholder(written: str) -> Placeholder:
    target, colon, pattern = written[1:-1].partition(":")
    name, dot, column = (part.strip() for part in target.partition("."))
    if not name or (dot and not column):
        raise InvalidArgument(
            "BAD_TEMPLATE",
            f"{written} names no value. Write {{parameter}} or {{dataset.column}}, "
            "or double the braces to print them.",
        )
    if colon:
        check_format(pattern.strip())
    return Placeholder(name, column or None, pattern.strip() or None)
