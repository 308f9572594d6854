"""A run's stages, and how long each took."""

from dataclasses import dataclass
from datetime import datetime

from pressrun.api.renderer.v1.run_pb2 import Run
from pressrun.runtime.clock import from_timestamp
from pressrun_console.wording import named


@dataclass(frozen=True)
class Stage:
    name: str
    state: str
    """done, running, failed, cancelled, waiting, skipped, or reused from an earlier attempt."""
    seconds: float | None = None


def stages_of(run: Run, now: datetime) -> list[Stage]:
    created, started, captured, ended = (
        from_timestamp(getattr(run, field)) if run.HasField(field) else None
        for field in ("create_time", "start_time", "capture_time", "end_time")
    )

    def stage(name: str, begin: datetime | None, end: datetime | None) -> Stage:
        if begin is None:
            return Stage(name, "skipped" if ended else "waiting")
        seconds = ((end or ended or now) - begin).total_seconds()
        if end or run.state == Run.STATE_SUCCEEDED:
            return Stage(name, "done", seconds)
        return Stage(name, named(run) if ended else "running", seconds)

    queue = stage("Queue", created, started)
    if run.attempt > 1:
        # When it was queued again is not recorded.
        queue = Stage(queue.name, queue.state)
    if captured and (started is None or captured < started):
        return [queue, Stage("Capture", "reused"), stage("Render", started, None)]
    return [queue, stage("Capture", started, captured), stage("Render", captured, None)]
