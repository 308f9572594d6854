"""Views: their rows and their refreshes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

import grpc

from pressrun.api.refresher.v1 import refresh_pb2, view_pb2
from pressrun.api.refresher.v1.refresh_pb2_grpc import RefreshServiceStub
from pressrun.api.refresher.v1.view_pb2_grpc import ViewServiceStub
from pressrun.client._streams import watched
from pressrun.runtime.errors import DataLoss, PressrunError

if TYPE_CHECKING:
    import pyarrow as pa


class RefreshFailed(PressrunError):
    """The refresh that was waited for failed or was cancelled. The view keeps its old rows."""


def watch_refresh(
    channel: grpc.Channel, refresh: refresh_pb2.Refresh, timeout: float | None = None
) -> Iterator[refresh_pb2.Refresh]:
    """The refresh now and after each change, until it has succeeded."""
    stub, request = RefreshServiceStub(channel), refresh_pb2.WatchRefreshRequest(id=refresh.id)
    what = f"The refresh of {refresh.view}"
    for state in watched(lambda left: stub.WatchRefresh(request, timeout=left), timeout, what):
        if state.HasField("failure"):
            raise RefreshFailed(state.failure.reason, f"{what} failed. {state.failure.message}")
        yield state


class ViewRows:
    """One read of a view. Its batches can be taken once."""

    def __init__(self, replies: Iterator[view_pb2.ReadViewResponse]) -> None:
        import pyarrow as pa

        first = next(replies)
        self._replies = replies
        self.schema: pa.Schema = pa.ipc.read_schema(pa.py_buffer(first.schema))
        self.row_count = first.row_count

    def batches(self) -> Iterator["pa.RecordBatch"]:
        import pyarrow as pa

        seen = 0
        for reply in self._replies:
            batch = pa.ipc.read_record_batch(pa.py_buffer(reply.batch), self.schema)
            seen += batch.num_rows
            yield batch
        if seen != self.row_count:
            raise DataLoss(
                "ROWS_MISSING", f"{seen:,} of {self.row_count:,} rows arrived. Read the view again."
            )


class View:
    """A view, by name."""

    def __init__(self, channel: grpc.Channel, name: str) -> None:
        self._channel = channel
        self.name = name

    def get(self) -> view_pb2.View:
        """Its definition and its status."""
        return ViewServiceStub(self._channel).GetView(view_pb2.GetViewRequest(name=self.name))

    def read(self) -> ViewRows:
        """The rows as a stream: `schema`, `row_count` and `batches()`."""
        replies = ViewServiceStub(self._channel).ReadView(view_pb2.ReadViewRequest(name=self.name))
        return ViewRows(cast(Iterator[view_pb2.ReadViewResponse], replies))

    def to_arrow(self) -> "pa.Table":
        import pyarrow as pa

        rows = self.read()
        return pa.Table.from_batches(rows.batches(), rows.schema)

    def refresh(self, *, full: bool = False, timeout: float | None = None) -> refresh_pb2.Refresh:
        """Refresh it, or join the refresh under way, and wait. Raises `RefreshFailed`."""
        request = refresh_pb2.RefreshViewsRequest(names=[self.name], full=full)
        (result,) = RefreshServiceStub(self._channel).RefreshViews(request).results
        *_, ended = watch_refresh(self._channel, result.refresh, timeout)
        return ended
