"""Refreshing views from the command line, with progress."""

from collections.abc import Sequence

from pressrun.api.refresher.v1 import refresh_pb2 as pb
from pressrun.api.refresher.v1.refresh_pb2_grpc import RefreshServiceStub
from pressrun.client import Client, RefreshFailed
from pressrun.client._views import succeeded as raise_if_failed
from pressrun_cli.output import counted, note, print_json, progress_bars


def refresh_views(client: Client, names: Sequence[str], full: bool, as_json: bool) -> bool:
    """Waits for every view, also after one has failed. Returns whether all succeeded."""
    stub = RefreshServiceStub(client.channel)
    results = stub.RefreshViews(pb.RefreshViewsRequest(names=names, full=full)).results
    succeeded = True
    for result in results:
        try:
            ended = _follow(client, result.refresh)
        except RefreshFailed as error:
            note(f"error: {error.message}")
            succeeded = False
        else:
            if not as_json:
                print(_summary(ended, result.outcome))
    if as_json:
        ends = [stub.GetRefresh(pb.GetRefreshRequest(id=each.refresh.id)) for each in results]
        print_json(ends[0] if len(names) == 1 else ends)
    return succeeded


def _follow(client: Client, started: pb.Refresh) -> pb.Refresh:
    state = started
    with progress_bars() as bars:
        bar = bars.add_task(started.view, total=None)
        for state in RefreshServiceStub(client.channel).WatchRefresh(
            pb.WatchRefreshRequest(id=started.id)
        ):
            bars.update(
                bar,
                description=f"{state.view}: {counted(state.read_row_count, 'row')}",
                completed=state.read_row_count,
                total=state.plan.row_count or None,
            )
    return raise_if_failed(state)


def _summary(refresh: pb.Refresh, outcome: pb.RefreshRequestResult.Outcome.ValueType) -> str:
    rows = f"{refresh.view}: {counted(refresh.row_count, 'row')}"
    if outcome == pb.RefreshRequestResult.OUTCOME_REFRESHED_RECENTLY:
        return f"{rows}, refreshed recently (--full refreshes it anyway)"
    seconds = (refresh.end_time.ToDatetime() - refresh.start_time.ToDatetime()).total_seconds()
    if refresh.plan.method == pb.RefreshPlan.METHOD_CHUNKS:
        workers = counted(len(refresh.worker_chunk_counts), "worker")
        how = f"read in {counted(refresh.plan.chunk_count, 'chunk')} by {workers}"
    elif refresh.plan.method == pb.RefreshPlan.METHOD_PARTIAL:
        how = f"{refresh.read_row_count:,} read and merged"
    else:
        return f"{rows}, read as one stream in {seconds:.1f} s. {refresh.plan.reason}"
    return f"{rows}, {how} in {seconds:.1f} s"
