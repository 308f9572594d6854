"""Running a `<query>` that its author wrote in DuckDB's SQL."""

from collections.abc import Generator, Mapping
from functools import cache
from itertools import pairwise

import duckdb
import pyarrow as pa
from sqlglot.tokenizer_core import Token, TokenType

from pressrun.definition.model import Code, Query, Value
from pressrun.definition.problems import located, place
from pressrun.definition.sql import bind, statement_tokens
from pressrun.runtime.errors import InvalidArgument, LimitExceeded, PermissionDenied
from pressrun.runtime.settings import variable
from pressrun.tables.dataset import Dataset
from pressrun_refresher.queries.engine import Engine, Workspace
from pressrun_refresher.queries.results import quote
from pressrun_refresher.queries.staging import stage_with_decimals

_DIALECT = "duckdb"
# The others read files, run SQL given as text, or change how the database logs.
_HARMLESS_TABLE_FUNCTIONS = {
    *("generate_series", "range", "repeat", "repeat_row", "unnest", "summary"),
    *("json_each", "json_tree", "pg_timezone_names"),
}


def run_sql(
    query: Query,
    datasets: Mapping[str, Dataset],
    parameters: Mapping[str, Value],
    workspace: Workspace,
) -> Generator[pa.RecordBatch, None, None]:
    """The rows of `query`, in order and in the column types of `pressrun.tables.columns`.

        workspace = Workspace(job.scratch, zone_name, QuerySettings.load(), job.checkpoint)
        datasets = {"orders": StoredDataset(blobs, manifest)}
        with closing(run_sql(query, datasets, parameters, workspace)) as rows:
            for batch in rows:
                writer.write(batch)

    It blocks, so call it through `Job.in_thread`. There is always a batch, if only an empty one.
    `datasets` are all that the query may read, and only those that it mentions are fetched.
    Every failure is a `PressrunError`. Those of the SQL start with its file and line.
    """
    code, limit = query.sql, workspace.settings.query_max_result_rows
    with Engine(workspace) as engine:
        with located(place(code.line, code.file)):
            tokens = statement_tokens(code.text, _DIALECT)
            sql = bind(code.text, _DIALECT, parameters, engine.bind)
        _check_reads_only(engine, code, sql, tokens)
        mentioned = {token.text.casefold() for token in tokens}
        for name, dataset in datasets.items():
            if name.casefold() in mentioned:
                staged = stage_with_decimals(engine, name, dataset)
                columns = ", ".join(map(quote, dataset.schema.names))
                engine.rows(f"create view {quote(name)}({columns}) as {staged}")
        rows = 0
        for batch in engine.batches(sql, code):
            rows += batch.num_rows
            if rows > limit:
                raise LimitExceeded(
                    "TOO_MANY_RESULT_ROWS",
                    f"{place(code.line, code.file)}: The query gives more than {limit:,} rows. "
                    f"Narrow it, or raise {variable('query_max_result_rows')}.",
                )
            yield batch


def _check_reads_only(engine: Engine, code: Code, sql: str, tokens: list[Token]) -> None:
    for token, following in pairwise(tokens):
        called = following.token_type is TokenType.L_PAREN
        if called and token.text.lower() in _closed_functions():
            raise PermissionDenied(
                "QUERY_READS_OUTSIDE",
                f"{place(code.line + token.line - 1, code.file)}: A query can read only its "
                f"datasets, so it cannot call {token.text}(). Add a <source> instead.",
            )
    if (kinds := engine.statement_kinds(sql)) is None:
        return  # Running it gives the same error, with its line.
    # DuckDB turns a PIVOT into two statements, the first of which collects its columns.
    starts_query = tokens[0].text.lower() in ("select", "with", "from", "pivot", "pivot_wider", "(")
    writes = any(
        t.token_type in (TokenType.INTO, TokenType.UPDATE, TokenType.DELETE) for t in tokens
    )
    if kinds != ["SELECT"] and not (kinds == ["MULTI"] and starts_query and not writes):
        raise InvalidArgument(
            "NOT_READ_ONLY",
            f"{place(code.line, code.file)}: A query can only read. Write one SELECT.",
        )


@cache
def _closed_functions() -> set[str]:
    with duckdb.connect() as database:
        listing = "select function_name from duckdb_functions() where function_type = 'table'"
        return {
            name for (name,) in database.execute(listing).fetchall()
        } - _HARMLESS_TABLE_FUNCTIONS
