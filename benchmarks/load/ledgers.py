"""Source tables that a writer keeps changing, and whose every past state can be read again.

Each of the writer's transactions takes the table's next revision, and stamps it on three rows: one
near the start, one near the end, and one that it adds. No row is stamped twice.
"""

import threading
from collections import Counter
from dataclasses import dataclass, field

import connectorx
import psycopg
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.table import SCHEMA, postgresql_sql

_ROWS_PER_REVISION = 3


@dataclass
class Ledger:
    name: str
    first_rows: int
    revision: int = 0
    """The newest that has been committed."""
    _writing: threading.Lock = field(default_factory=threading.Lock)

    @property
    def sql(self) -> str:
        stamp = f"alter table {self.name} add revision integer not null default 0"
        return postgresql_sql(self.first_rows, self.name) + stamp

    def write(self, connection: psycopg.Connection) -> None:
        with self._writing:
            number, last = self.revision + 1, self.first_rows
            if 2 * number > last:
                return
            with connection.transaction():
                connection.execute(
                    f"update {self.name} set revision = {number}, amount = amount + 0.01 "
                    f"where id in ({number}, {last + 1 - number});"
                    f"insert into {self.name} (id, revision) values ({last + number}, {number})"
                )
            self.revision = number

    def check_whole(self, rows: pa.Table) -> int:
        """That the rows hold each transaction whole or not at all. Returns their revision."""
        stamps = rows["revision"]
        counts = Counter(stamps.filter(pc.greater(stamps, 0)).to_pylist())
        revision = max(counts, default=0)
        whole = dict.fromkeys(range(1, revision + 1), _ROWS_PER_REVISION)
        assert counts == whole, f"{self.name} holds part of a transaction"
        assert rows.num_rows == self.first_rows + revision, f"{self.name} lost or gained rows"
        return revision

    def check_equal(self, rows: pa.Table, url: str, at_least: int) -> None:
        """That every value is the source's, as of a revision no older than `at_least`."""
        revision = self.check_whole(rows)
        assert revision >= at_least, f"{self.name} is older than the request for it"
        later = f"revision > {revision}"
        undone = {
            "amount": f"case when {later} then amount - 0.01 else amount end as amount",
            "revision": f"case when {later} then 0 else revision end as revision",
        }
        columns = ", ".join(undone.get(name, name) for name in [*SCHEMA.names, "revision"])
        then = f"select {columns} from {self.name} where id <= {rows.num_rows} order by id"
        source = connectorx.read_sql(url, then, return_type="arrow").cast(rows.schema)
        assert rows.sort_by("id").equals(source), f"{self.name} differs from its source"
