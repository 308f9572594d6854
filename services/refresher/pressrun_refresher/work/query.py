"""Runs one of a report's queries over the datasets before it."""

from pressrun.api.common.v1.manifest_pb2 import Manifest
from pressrun.api.refresher.v1.work_pb2 import QueryTask
from pressrun.definition.model import Query
from pressrun.definition.package import Package
from pressrun.definition.parameters import bind_parameters
from pressrun.definition.parser import parse_report
from pressrun.runtime.errors import FailedPrecondition
from pressrun.tables.parquet import StoredDataset
from pressrun_refresher.queries.sql import Workspace, run_sql
from pressrun_refresher.work.bench import Bench


async def run_query(task: QueryTask, bench: Bench) -> Manifest:
    job, settings = bench.job, bench.settings
    report = await job.in_thread(lambda: parse_report(Package.from_zip(task.package, settings)))
    (query,) = (each for each in report.queries if each.name == task.name)
    if not isinstance(query, Query):
        raise FailedPrecondition("QUERY_NOT_SUPPORTED", "Only a query in SQL can be captured.")
    given = {name: value.values for name, value in task.parameters.items()}
    parameters = bind_parameters(report.parameters, given, settings)
    datasets = {name: StoredDataset(bench.blobs, rows) for name, rows in task.datasets.items()}
    workspace = Workspace(job.scratch, task.time_zone or "UTC", settings, job.checkpoint)
    return await bench.store(run_sql(query, datasets, parameters, workspace))
