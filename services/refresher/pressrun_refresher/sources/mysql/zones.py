"""The session's time zone on a server that may know no zone by name.

Zones need tables that many servers have never loaded. Today's offset can stand in for the zone
only where the server converts no time of another season.
"""

from datetime import UTC, datetime, timezone
from functools import cache
from zoneinfo import ZoneInfo

from sqlglot.tokenizer_core import Token, TokenType

from pressrun.runtime.errors import FailedPrecondition

_CONVERTING_FUNCTIONS = {"from_unixtime", "unix_timestamp"}
_BEFORE_A_RESULT_COLUMN = (TokenType.SELECT, TokenType.COMMA, TokenType.DOT)
_AFTER_A_RESULT_COLUMN = (TokenType.COMMA, TokenType.FROM)


@cache
def never_changes(zone: ZoneInfo) -> bool:
    """Over the years that a TIMESTAMP can hold."""
    moments = (datetime(year, month, 1) for year in range(1970, 2039) for month in range(1, 13))
    return len({zone.utcoffset(moment) for moment in moments}) == 1


def current_offset(zone: ZoneInfo) -> timezone:
    offset = datetime.now(UTC).astimezone(zone).utcoffset()
    assert offset is not None
    return timezone(offset)


def offset_name(offset: timezone) -> str:
    """As in `+09:00`."""
    return datetime.now(offset).isoformat()[-6:]


def check_needs_no_zone(tokens: list[Token], timestamp_columns: set[str], zone: str) -> None:
    """Refuse a statement that does more with a TIMESTAMP than select it."""
    kinds = [None, *(token.token_type for token in tokens), None]
    depth = 0
    for before, token, after in zip(kinds, tokens, kinds[2:], strict=False):
        depth += (token.token_type is TokenType.L_PAREN) - (token.token_type is TokenType.R_PAREN)
        selected = before in _BEFORE_A_RESULT_COLUMN and after in _AFTER_A_RESULT_COLUMN
        name = token.text.lower()
        if name in _CONVERTING_FUNCTIONS or (name in timestamp_columns and (depth or not selected)):
            raise FailedPrecondition(
                "SOURCE_LACKS_TIME_ZONE",
                f"The query's use of {token.text} depends on the time zone {zone}, which the "
                "database does not know. Load its time zone tables with mysql_tzinfo_to_sql, "
                "or use UTC.",
            )
