"""A capture's queries as stages, and the reads in which sources do part of their work."""

from collections import defaultdict

from pressrun.api.common.v1.manifest_pb2 import Manifest
from pressrun.api.refresher.v1.work_pb2 import InputResult, InputTask, QueryTask, SortTask
from pressrun.api.renderer.v1.internal_pb2 import RunDefinition
from pressrun.definition.model import Code
from pressrun_refresher.captures.narrowing import Use
from pressrun_refresher.pipeline.attempt import Attempt, step
from pressrun_refresher.pipeline.reading import Reader, Wanted


class Querying:
    def __init__(
        self, attempt: Attempt, definition: RunDefinition, datasets: dict[str, Manifest]
    ) -> None:
        """`datasets` are the capture's. Each query adds its own to them."""
        self.main_dates: dict[str, str] = {}
        """By source: the one that its view names."""
        self._attempt = attempt
        self._definition = definition
        self._datasets = datasets
        self._inputs: defaultdict[str, dict[int, InputResult]] = defaultdict(dict)

    async def read_input(self, reader: Reader, use: Use, wanted: Wanted) -> None:
        task = InputTask(
            query=self._task(use.query.name),
            place=use.place,
            view_sql="" if isinstance(wanted.sql, Code) else wanted.sql,
            order=[SortTask.Key(column=k.column, descending=k.descending) for k in wanted.order],
            follows_its_join=use.follows_its_join,
        )
        result = self._inputs[use.query.name][use.place] = await reader.do(task, wanted)
        self._attempt.log_step("read", result.rows.row_count, of=wanted.place, query=use.query.name)

    async def run(self, name: str) -> None:
        (result,) = await self._attempt.run([step(self._task(name), f"Query {name}")])
        self._datasets.update(result.datasets)
        self._attempt.log_step("query", result.datasets[name].row_count, of=f"Query {name}")

    def _task(self, name: str) -> QueryTask:
        return QueryTask(
            name=name,
            package=self._definition.package,
            parameters=self._definition.parameters,
            time_zone=self._definition.time_zone,
            datasets=self._datasets,
            inputs=self._inputs[name],
            reference_time=self._definition.reference_time,
            main_dates=self.main_dates,
        )
