"""A pattern, taken apart into codes and the text between them."""

import re
from dataclasses import dataclass

from pressrun.runtime.errors import InvalidArgument

_TOKEN = re.compile(
    r"""
      "(?P<double>[^"]*)"
    | (?P<apostrophe>')'
    | '(?P<single>(?:[^']|'')+)'
    | \\(?P<escaped>.)
    | (?P<code>(?P<letter>[A-Za-z])(?P=letter)*|[^"'\\])
    """,
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True)
class Token:
    """Quoted text, a run of one letter, or one other character."""

    text: str
    quoted: bool

    def is_one_of(self, characters: str) -> bool:
        return not self.quoted and self.text in characters

    @property
    def is_letters(self) -> bool:
        return not self.quoted and self.text.isascii() and self.text.isalpha()


def tokenize(pattern: str) -> list[Token]:
    if re.search(r"[\x00-\x1f]", pattern):
        raise bad_pattern(pattern, "it holds a control character. Remove it")
    tokens = []
    position = 0
    while position < len(pattern):
        found = _TOKEN.match(pattern, position)
        if found is None:
            raise bad_pattern(pattern, f"the {pattern[position]} has nothing to end it. Close it")
        text = found[found.lastgroup or 0]
        if found.lastgroup == "single":
            text = text.replace("''", "'")
        tokens.append(Token(text, quoted=found.lastgroup != "code"))
        position = found.end()
    return tokens


def excel_literal(text: str) -> str:
    """Text that a spreadsheet's number format shows as it is."""
    return '\\"'.join(f'"{part}"' if part else "" for part in text.split('"'))


def bad_pattern(pattern: str, problem: str) -> InvalidArgument:
    return InvalidArgument("BAD_FORMAT", f"The format `{pattern}` is not valid: {problem}.")
