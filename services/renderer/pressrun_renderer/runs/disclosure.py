"""Keeps the values that a run read from those who may see the run, but not its data."""

from collections.abc import Iterable

from sqlalchemy import select

from pressrun.api.common.v1.common_pb2 import Caller
from pressrun.api.renderer.v1.run_pb2 import Run
from pressrun.runtime.failures import withhold_data
from pressrun.runtime.permissions import is_admin
from pressrun.runtime.state.database import Database
from pressrun_renderer.runs.access import Access
from pressrun_renderer.tables import runs


async def withhold_values(
    database: Database, access: Access, reader: Caller, shown: Iterable[Run]
) -> None:
    """Changes `shown` in place. A page's runs mostly share their access, so each is asked once."""
    if is_admin(reader):
        return
    telling = [(run, bare) for run in shown if (bare := _without_values(run)) != run]
    if not telling:
        return
    query = select(runs).where(runs.c.id.in_([run.id for run, _ in telling]))
    allowed: dict[object, bool] = {}
    open_ids = set()
    for row in await database.read(lambda tx: tx.execute(query).all()):
        used = row.access.SerializeToString() if row.capture_time else None
        needs = row.principal_id, used, tuple(row.run_order.folders)
        if needs not in allowed:
            allowed[needs] = await access.may_see_values(reader, row)
        if allowed[needs]:
            open_ids.add(row.id)
    for run, bare in telling:
        if run.id not in open_ids:
            run.CopyFrom(bare)


def _without_values(run: Run) -> Run:
    bare = Run()
    bare.CopyFrom(run)
    withhold_data(bare.failure, run.principal)
    if run.schedule and run.batch_id:  # `for_each` fills them from the rows of a view.
        bare.ClearField("parameters")
    for output in bare.outputs:  # A file's name can hold `{dataset.column}`.
        output.filename = f"{output.name}.{output.format}"
    return bare
