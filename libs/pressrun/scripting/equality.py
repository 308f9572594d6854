"""Rewrites a script's `==` and `~=`, so that a decimal can equal a plain number.

Lua asks a table about `==` only if the other side is a table too, but about `<=` and `<` whatever
the other side is. All four bind alike, so `a == b` can become `__operand(a) <= b`, and `a ~= b`
`__operand(a) < b`, with no need to find where `b` ends. `lua/equality.lua` gives the answers.
"""

import re

OPERAND = "__operand"

_TOKEN = re.compile(
    r"""
      (?:--)? \[ (=*) \[ .*? \] \1 \]           # a long comment or string
    | -- [^\r\n]*
    | " (?: \\. | [^"\\] )* " | ' (?: \\. | [^'\\] )* '
    | \w+ | [=~<>]= | \.\.\.? | \S
    """,
    re.DOTALL | re.VERBOSE,
)
_STAND_INS = {"==": "<=", "~=": "<"}
_OPENERS = {"(", "[", "{", "function", "if", "do"}
_CLOSERS = {")", "]", "}", "end"}
# With the openers, all that can stand before a comparison.
_LEADERS = {"=", ",", ";", "and", "or", "elseif", "in", "return", "until", "while"}
_NEVER_A_NUMBER = re.compile(r"""nil|true|false|["']\D*""")


def with_decimal_equality(script: str) -> str:
    """`script` must be valid Lua. Every token stays on its line."""
    tokens = [token for token in _TOKEN.finditer(script) if not token[0].startswith("--")]
    written = [token[0] for token in tokens]
    # For each bracket or block that is open, the token at which a comparison would have begun.
    starts = [0]
    for index, token in enumerate(tokens):
        if token[0] in _OPENERS:
            starts.append(index + 1)
        elif token[0] in _CLOSERS:
            starts.pop()
        elif token[0] in _LEADERS:
            starts[-1] = index + 1
        elif token[0] in _STAND_INS and _may_be_number(*written[index + 1 : index + 3]):
            written[starts[-1]] = f" {OPERAND}({written[starts[-1]]}"
            written[index] = f") {_STAND_INS[token[0]]} "
    replacements = {token.start(): text for token, text in zip(tokens, written, strict=True)}
    return _TOKEN.sub(lambda token: replacements.get(token.start(), token[0]), script)


def _may_be_number(first: str, second: str = "") -> bool:
    """`status == "void"` and `x == nil` are most comparisons, and keep Lua's own speed."""
    return second == ".." or not _NEVER_A_NUMBER.fullmatch(first)
