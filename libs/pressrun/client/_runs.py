"""Runs, their outputs, and batches."""

import hashlib
import os
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path

from pressrun.api.renderer.v1 import run_pb2 as pb
from pressrun.api.renderer.v1.run_pb2_grpc import RunServiceStub
from pressrun.client._streams import watched, whole_file
from pressrun.runtime.errors import DataLoss, FailedPrecondition, NotFound, PressrunError


class RunState(StrEnum):
    QUEUED = "QUEUED"
    CAPTURING = "CAPTURING"
    RENDERING = "RENDERING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"


class RunFailed(PressrunError):
    """The run that was waited for failed or was cancelled."""

    run: "Run"


class Output:
    """A file that a run made. `message` has the rest of what is known of it."""

    def __init__(self, stub: RunServiceStub, run_id: str, message: pb.Output) -> None:
        self._stub = stub
        self._run_id = run_id
        self.message = message
        self.name = message.name
        self.format = message.format
        self.filename = Path(message.filename).name

    def stream(self) -> Iterator[bytes]:
        """The file in pieces. Raises `DataLoss` at the end if they don't match its checksum."""
        digest = hashlib.sha256()
        request = pb.DownloadOutputRequest(run_id=self._run_id, name=self.name, format=self.format)
        for piece in self._stub.DownloadOutput(request):
            if piece.data:
                digest.update(piece.data)
                yield piece.data
        if digest.hexdigest() != self.message.sha256:
            raise DataLoss("DOWNLOAD_DAMAGED", f"{self.filename} arrived damaged. Try again.")

    def read(self) -> bytes:
        return b"".join(self.stream())

    def save(self, path: str | os.PathLike[str]) -> Path:
        with whole_file(Path(path)) as file:
            file.writelines(self.stream())
        return Path(path)


class Run:
    """A run as it was when it was fetched. `message` has the rest of what is known of it."""

    def __init__(self, stub: RunServiceStub, message: pb.Run) -> None:
        self._stub = stub
        self.message = message
        self.id = message.id
        self.state = RunState(pb.Run.State.Name(message.state).removeprefix("STATE_"))
        self.outputs = [Output(stub, message.id, output) for output in message.outputs]

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self.message.report}: {self.state}>"

    def watch(self, timeout: float | None = None) -> Iterator["Run"]:
        """The run now and after each change, until it ends."""
        request = pb.WatchRunRequest(id=self.id)
        states = watched(
            lambda left: self._stub.WatchRun(request, timeout=left), timeout, f"Run {self.id}"
        )
        return (Run(self._stub, state) for state in states)

    def wait(self, timeout: float | None = None) -> "Run":
        """The run once it has succeeded. Raises `RunFailed`, or `DeadlineExceeded`."""
        *_, ended = self.watch(timeout)
        ended.raise_if_failed()
        return ended

    def raise_if_failed(self) -> None:
        if self.message.HasField("failure"):
            failure = self.message.failure
            verb = "failed" if self.state is RunState.FAILED else "stopped"
            error = RunFailed(failure.reason, f"Run {self.id} {verb}. {failure.message}")
            error.run = self
            raise error

    def output(self, name: str, format: str | None = None) -> Output:
        """`format` may be left out if only one output has the name."""
        found = [o for o in self._made() if o.name == name and format in (None, o.format)]
        if len(found) != 1:
            made = ", ".join(f"{output.name}.{output.format}" for output in self.outputs)
            raise NotFound(
                "OUTPUT_NOT_FOUND", f"Name one output and its format. Run {self.id} has {made}."
            )
        return found[0]

    def download(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Save every output in `folder`, under its file name."""
        return [output.save(Path(folder, output.filename)) for output in self._made()]

    def retry(self) -> "Run":
        return Run(self._stub, self._stub.RetryRun(pb.RetryRunRequest(id=self.id)))

    def cancel(self) -> "Run":
        return Run(self._stub, self._stub.CancelRun(pb.CancelRunRequest(id=self.id)))

    def _made(self) -> list[Output]:
        self.raise_if_failed()
        if self.state is not RunState.SUCCEEDED:
            raise FailedPrecondition(
                "RUN_HAS_NO_OUTPUTS", f"Run {self.id} is {self.state.lower()}. Wait for it first."
            )
        if not self.outputs:
            raise NotFound("OUTPUTS_EXPIRED", f"The outputs of run {self.id} have expired.")
        return self.outputs


class Batch:
    """A batch as it was when it was fetched. `message` has its counts."""

    def __init__(self, stub: RunServiceStub, message: pb.Batch) -> None:
        self._stub = stub
        self.message = message
        self.id = message.id
        self.runs = [Run(stub, run) for run in message.runs]

    def wait(self) -> "Batch":
        """The batch once all its runs have ended, however they did."""
        batch = self
        while batch.message.unfinished_count:
            unfinished = [run for run in batch.runs if not run.message.HasField("end_time")]
            for run in unfinished[-1:]:
                *_, _ = run.watch()
            batch = Batch(self._stub, self._stub.GetBatch(pb.GetBatchRequest(id=self.id)))
        return batch
