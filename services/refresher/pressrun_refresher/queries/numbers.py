"""DuckDB SQL for columns of kind NUMBER, whose values are text of any length, or NaN."""

from sqlglot import exp

from pressrun.definition.parameters import MAX_DECIMAL_DIGITS
from pressrun_refresher.queries.engine import Engine

NUMBER = "NUMBER"
"""As the type of a `Term`: such a column before it has been made a DECIMAL."""


def places_of(number: str) -> str:
    """How many places a value was written with."""
    return f"length(split_part({number}, '.', 2))"


def in_order(number: str) -> str:
    """Text that compares as the numbers do. NaN is the greatest, as in PostgreSQL."""
    whole = _whole(number)
    size = f"lpad(length({whole})::text, 6, '0') || {whole} || {_fraction(number)}"
    # A negative number's digits are mirrored. The colon, which follows 9, puts -1.5 before -1.
    negative = f"'1' || translate({size}, '0123456789', '9876543210') || ':'"
    return (
        f"case when {number} = '-Infinity' then '0' "
        f"when {number} = 'Infinity' then '3' when {number} = 'NaN' then '4' "
        f"when {number} like '-%' and trim({number}, '-0.') <> '' then {negative} "
        f"else '2' || {size} end"
    )


def compared(number: str, symbol: str, other: str) -> str:
    """Floats settle all but the closest pairs, and far more quickly than `in_order`."""
    left, right = _as_float(number), _as_float(other)
    exactly = f"{in_order(number)} {symbol} {in_order(other)}"
    return f"case when {left} <> {right} then {left} {symbol} {right} else {exactly} end"


def among(number: str, others: str) -> str:
    """`others` is a subquery with one column."""
    listed = f"from {others} listed(item)"
    is_far = f"{_as_float(number)} not in (select {_as_float('item')} {listed})"
    key = f"case when {is_far} then '' else {in_order(number)} end"
    return f"{key} in (select {in_order('item')} {listed})"


def as_decimal(engine: Engine, column: str, rows: str, title: str) -> str:
    """The column as the one DECIMAL that holds its values in `rows`, which may follow FROM.

    In any other row its value must not matter.
    """
    [(odd, digits, written, needed)] = engine.rows(
        f"select min({column}) filter (regexp_matches({column}, '[A-Za-z]')),"
        f" coalesce(max(length({_whole(column)})), 0), coalesce(max({places_of(column)}), 0),"
        f" coalesce(max(length({_fraction(column)})), 0) from {rows}"
    )
    if odd is None and digits + needed <= MAX_DECIMAL_DIGITS:
        scale = min(written, MAX_DECIMAL_DIGITS - digits)
        return f"try_cast({column} as decimal({MAX_DECIMAL_DIGITS}, {scale}))"
    fact = f"holds {odd}" if odd else f"needs {digits + needed} digits"
    message = exp.Literal.string(
        f"Column {title} {fact}, and a query takes only finite numbers of up to "
        f"{MAX_DECIMAL_DIGITS} digits. Leave the column out, or round it or cast it to text in "
        "its source"
    )
    # Only a query that uses the column is refused.
    refusal = f"case when {column} is not null then error({message.sql('duckdb')}) end"
    return f"cast({refusal} as decimal({MAX_DECIMAL_DIGITS}, 0))"


def _as_float(number: str) -> str:
    return f"try_cast({number} as double)"


def _whole(number: str) -> str:
    return f"ltrim(split_part({number}, '.', 1), '-0')"


def _fraction(number: str) -> str:
    return f"rtrim(split_part({number}, '.', 2), '0')"
