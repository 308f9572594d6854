"""Runs, their outputs, and batches, as `Client` gives them."""

import hashlib
import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pressrun.api.renderer.v1 import run_pb2 as pb
from pressrun.client._results import BatchFacts, OutputFacts, RunFacts
from pressrun.client._retries import LOOK_AGAIN_SECONDS, Deadline
from pressrun.runtime.errors import DeadlineExceeded
from pressrun.runtime.whole_file import whole_file


class Output(OutputFacts):
    """A file that a run made. `message` has the rest of what is known of it."""

    def stream(self) -> Iterator[bytes]:
        """The file in pieces. Raises `DataLoss` at the end if they don't match its checksum."""
        digest = hashlib.sha256()
        for piece in self._stub.DownloadOutput(self._request):
            if piece.data:
                digest.update(piece.data)
                yield piece.data
        self._check(digest.hexdigest())

    def read(self) -> bytes:
        return b"".join(self.stream())

    def save(self, path: str | os.PathLike[str]) -> Path:
        """The file appears complete or not at all."""
        with whole_file(Path(path)) as file:
            file.writelines(self.stream())
        return Path(path)


class Run(RunFacts[Output]):
    """A run as it was when it was fetched. `message` has the rest of what is known of it."""

    _output_type = Output

    def watch(self, timeout: float | None = None) -> Iterator["Run"]:
        """The run now and after each change, until it ends."""
        for state in self._stub.WatchRun(pb.WatchRunRequest(id=self.id), timeout=timeout):
            yield Run(self._stub, state)

    def wait(self, timeout: float | None = None) -> "Run":
        """The run once it has succeeded. Raises `RunFailed`, or `DeadlineExceeded`."""
        *_, ended = self.watch(timeout)
        ended.raise_if_failed()
        return ended

    def download(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Save every output in `folder`, under its file name."""
        return [output.save(Path(folder, output.filename)) for output in self._made()]

    def retry(self) -> "Run":
        return Run(self._stub, self._stub.RetryRun(pb.RetryRunRequest(id=self.id)))

    def cancel(self) -> "Run":
        return Run(self._stub, self._stub.CancelRun(pb.CancelRunRequest(id=self.id)))


class Batch(BatchFacts[Run]):
    """A batch as it was when it was fetched. `message` has its counts."""

    _run_type = Run

    def watch(self, timeout: float | None = None) -> Iterator["Batch"]:
        """The batch now and as its runs end, until they all have."""
        deadline = Deadline(f"Batch {self.id}", timeout)
        while True:
            batch = Batch(self._stub, self._stub.GetBatch(pb.GetBatchRequest(id=self.id)))
            yield batch
            if not batch.message.unfinished_count:
                return
            deadline.check()
            if run := batch._next_to_end():
                with suppress(DeadlineExceeded):
                    deque(run.watch(deadline.seconds_left()), maxlen=0)
            else:
                time.sleep(LOOK_AGAIN_SECONDS)

    def wait(self, timeout: float | None = None) -> "Batch":
        """The batch once all its runs have ended, however they did."""
        return deque(self.watch(timeout), maxlen=1).pop()
