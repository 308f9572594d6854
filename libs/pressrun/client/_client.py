"""The client itself."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self, cast

import grpc

from pressrun.api.renderer.v1 import run_pb2 as pb
from pressrun.api.renderer.v1.run_pb2_grpc import RunServiceStub
from pressrun.client._channel import Channel
from pressrun.client._requests import (
    Parameters,
    key_or_new,
    parameter_values,
    run_request,
    split_version,
)
from pressrun.client._runs import Batch, Run, RunState
from pressrun.client._settings import ClientSettings
from pressrun.client._streams import paged
from pressrun.client._views import View

Labels = Mapping[str, str]


class Client:
    """Calls Pressrun. The address and the token default to those of the settings.

    `channel` fits any generated stub, for the rest of the API:
    `TokenServiceStub(client.channel).CreateToken(...)`.
    """

    def __init__(self, address: str | None = None, token: str | None = None) -> None:
        given = {name: value for name, value in (("address", address), ("token", token)) if value}
        self.channel = cast(grpc.Channel, Channel(ClientSettings.load(**given).with_saved()))
        self._runs = RunServiceStub(self.channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.channel.close()

    def start(
        self,
        report: str | Path,
        parameters: Parameters | None = None,
        *,
        key: str | None = None,
        labels: Labels | None = None,
        draft: bool = False,
    ) -> Run:
        """Start a run, and return at once. The same key and request give the same run.

        `report` is a name, `name@version`, or the `Path` of a report folder to run without saving.
        With `draft`, the run is a preview of the report's draft.
        """
        request = run_request(report, draft)
        request.MergeFrom(
            pb.StartRunRequest(
                parameters=parameter_values(parameters), request_key=key_or_new(key), labels=labels
            )
        )
        return Run(self._runs, self._runs.StartRun(request))

    def start_batch(
        self,
        report: str,
        parameters: Sequence[Parameters],
        *,
        key: str | None = None,
        labels: Labels | None = None,
    ) -> Batch:
        """Start a run for each set of parameters, or none at all."""
        name, version = split_version(report)
        items = [
            pb.StartBatchRequest.Item(parameters=parameter_values(each), labels=labels)
            for each in parameters
        ]
        request = pb.StartBatchRequest(
            report=name, version=version, runs=items, request_key=key_or_new(key)
        )
        return Batch(self._runs, self._runs.StartBatch(request))

    def start_workflow_step(
        self,
        report: str,
        parameters: Parameters | None = None,
        *,
        execution: str,
        step: str,
        occurrence_key: str = "",
        bot: str = "",
        labels: Labels | None = None,
    ) -> Run:
        """Start a run as a workflow's bot. Repeating the step gives the same run."""
        name, version = split_version(report)
        request = pb.StartWorkflowStepRequest(
            report=name,
            version=version,
            bot=bot,
            execution=execution,
            step=step,
            occurrence_key=occurrence_key,
            parameters=parameter_values(parameters),
            labels=labels,
        )
        return Run(self._runs, self._runs.StartWorkflowStep(request))

    def get_run(self, run_id: str) -> Run:
        return Run(self._runs, self._runs.GetRun(pb.GetRunRequest(id=run_id)))

    def get_batch(self, batch_id: str) -> Batch:
        return Batch(self._runs, self._runs.GetBatch(pb.GetBatchRequest(id=batch_id)))

    def list_runs(
        self,
        *,
        report: str = "",
        state: RunState | None = None,
        labels: Labels | None = None,
        schedule: str = "",
        batch_id: str = "",
    ) -> Iterator[Run]:
        """Newest first, fetched a page at a time."""
        request = pb.ListRunsRequest(
            report=report,
            state=pb.Run.State.Value(f"STATE_{state or 'UNSPECIFIED'}"),
            labels=labels,
            schedule=schedule,
            batch_id=batch_id,
        )
        return (Run(self._runs, run) for run in paged(self._runs.ListRuns, request, "runs"))

    def view(self, name: str) -> View:
        return View(self.channel, name)
