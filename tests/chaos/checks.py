"""What must hold of a history. Each check yields its violations."""

from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from pressrun.api.delivery.v1.delivery_pb2 import Delivery
from pressrun.api.renderer.v1.run_pb2 import Run
from pressrun.api.scheduler.v1.occurrence_pb2 import Occurrence
from tests.chaos.history import csv_rows
from tests.chaos.ledger import Wrong
from tests.chaos.project import ON_FAILURE, RECIPIENTS

EXCUSES = {
    "SOURCE_UNREACHABLE": "source",
    "SOURCE_INTERRUPTED": "source",
    "SNAPSHOT_LOST": "source",
    "TARGET_INTERRUPTED": "source",
    "BLOBS_UNAVAILABLE": "blobs",
    "DISK_FULL": "disk",
    "WORKER_LOST": "worker",
    "REPLICA_LOST": "service",
}
"""By a failure's reason: the part whose fault can explain it. No fault of the bus or state does."""
_MOST_FAILURES = 0.1
_SKIPS = ("SCHEDULE_BUSY", "OCCURRENCE_MISSED")
_MAY_HAVE_ARRIVED = ("ATTEMPT_INTERRUPTED", "RECIPIENT_TIMEOUT")
_MINUTE = timedelta(minutes=1)


def runs_end_once(history):
    runs = {run.id: run for run in history.runs}
    by_key = _grouped((run for run in history.runs if not run.schedule), "request_key")
    for start in history.starts:
        if (ids := [run.id for run in by_key[start.key]]) != [start.run_id]:
            yield f"{start.key} was accepted as run {start.run_id}, and has the runs {ids}"
    for key in by_key.keys() - {start.key for start in history.starts}:
        yield f"no caller was told of the run with the key {key!r}"
    for run in history.runs:
        if run.state not in (Run.STATE_SUCCEEDED, Run.STATE_FAILED):
            yield f"run {run.id} is in {Run.State.Name(run.state)}"
    for seen in history.seen_ends:
        if runs.get(seen.id) != seen:
            yield f"run {seen.id} changed after its caller saw it end"


def runs_have_the_right_rows(history):
    floors = {start.run_id: (start.version, start.stored_version) for start in history.starts}
    refreshing = {schedule.name for schedule in history.schedules if schedule.refresh}
    for run in history.runs:
        if run.schedule:
            due = history.model.version_at(_time(run.due_time))
            floors[run.id] = due, due if run.schedule in refreshing else 0
        outputs = history.outputs[run.id]
        if run.state != Run.STATE_SUCCEEDED:
            if outputs:
                yield f"run {run.id} has outputs, and has not succeeded"
            continue
        try:
            _judge_outputs(history.model, run, outputs, *floors.get(run.id, (0, 0)))
        except Wrong as wrong:
            yield f"run {run.id}: {wrong}"


def _judge_outputs(model, run, outputs, floor, stored_floor):
    if outputs.keys() != {"fresh", "stored", "branches"}:
        raise Wrong(f"its outputs are {sorted(outputs)}")
    if (stored := model.version_of_accounts(csv_rows(outputs["stored"]))) < stored_floor:
        raise Wrong(f"it read version {stored} of a view that had reached {stored_floor}")
    version = model.version_of_accounts(csv_rows(outputs["fresh"]))
    branches = csv_rows(outputs["branches"])
    if model.version_of_branches(branches) != version:
        raise Wrong("its outputs are of different snapshots")
    if version < floor:
        raise Wrong(f"it read version {version}, and was started after version {floor}")
    if {row["tag"] for row in branches} != {run.schedule or run.request_key}:
        raise Wrong("it has another run's rows")


def failures_are_explained(history):
    """A failure names a fault that it met, and most work gets through."""
    for kind, works in work_of(history).items():
        failed = [work for work in works if work.HasField("failure")]
        for work in works:
            if not work.HasField("end_time"):
                yield f"one of the {kind}, {work.id}, has not ended"
            elif work.HasField("failure") and not _is_excused(work, history.blows):
                failure = work.failure
                yield f"one of the {kind}, {work.id}, failed: {failure.reason} {failure.message}"
        if len(failed) == len(works) or len(failed) > max(2, _MOST_FAILURES * len(works)):
            yield f"{len(failed)} of {len(works)} {kind} failed"
    yield from (f"a caller got {surprise}" for surprise in history.surprises)


def work_of(history):
    return {"runs": history.runs, "refreshes": history.refreshes, "loads": history.load_runs}


def _is_excused(work, blows):
    part = EXCUSES.get(work.failure.reason)
    # A session that a fault ended may be found dead a little later.
    since, until = _time(work.create_time) - timedelta(seconds=2), _time(work.end_time)
    met = [blow.part for blow in blows if blow.start_time <= until and blow.end_time >= since]
    # One outage can use up every attempt, but one lost process only one.
    least = 2 if part in ("worker", "service") else 1
    harmful = sum(each in EXCUSES.values() for each in met)
    return part in met and harmful >= least and bool(work.failure.message)


def occurrences_have_one_run_or_a_reason(history):
    for name in history.one_offs - {schedule.name for schedule in history.schedules}:
        yield f"schedule {name} is gone"
    by_schedule = _grouped(history.occurrences, "schedule")
    for schedule in history.schedules:
        recorded = Counter(_time(each.due_time) for each in by_schedule[schedule.name])
        due = _due_times(schedule, history.pause_time)
        # One may fall due while the schedule is being paused.
        expected = due | {time for time in recorded if schedule.cron and time > history.pause_time}
        for time in expected | recorded.keys():
            if recorded[time] != (time in expected):
                yield f"{schedule.name} has {recorded[time]} occurrences for {time}"
    runs = defaultdict(list)
    for run in history.runs:
        if run.schedule:
            runs[run.schedule, _time(run.due_time)].append(run)
    for each in history.occurrences:
        own = runs.pop((each.schedule, _time(each.due_time)), [])
        if not _agree(each, own):
            state, ids = Occurrence.State.Name(each.state), [run.id for run in own]
            yield f"occurrence {each.id} is in {state} {each.failure.reason}, with the runs {ids}"
    yield from (f"{name} has a run for {time}, and no occurrence" for name, time in runs)


def _due_times(schedule, until):
    if schedule.at:
        return {datetime.fromisoformat(schedule.at).replace(tzinfo=UTC)}
    first = _time(schedule.create_time).replace(second=0, microsecond=0) + _MINUTE
    return {first + number * _MINUTE for number in range((until - first) // _MINUTE + 1)}


def _agree(occurrence, runs):
    if [run.id for run in runs] != [run.id for run in occurrence.runs]:
        return False
    states, reason = [run.state for run in runs], occurrence.failure.reason
    match occurrence.state:
        case Occurrence.STATE_SUCCEEDED:
            return states == [Run.STATE_SUCCEEDED]
        case Occurrence.STATE_FAILED:  # With no run, if the refresh before it failed.
            return reason in EXCUSES and states in ([], [Run.STATE_FAILED])
        case Occurrence.STATE_SKIPPED:
            return reason in _SKIPS and not runs
    return False


def deliveries_are_accepted_or_failed(history):
    owed = Counter()
    for each in history.occurrences:
        run_ids = tuple(run.id for run in each.runs)
        if each.state == Occurrence.STATE_SUCCEEDED:
            owed.update((name, "run.succeeded", each.schedule, run_ids) for name in RECIPIENTS)
            # The refusing recipient makes sure of this one.
            owed[ON_FAILURE, "delivery.failed", each.schedule, ()] += 1
        elif each.state == Occurrence.STATE_FAILED:
            owed[ON_FAILURE, "run.failed", each.schedule, run_ids] += 1
    made = Counter((d.recipient, d.type, d.schedule, tuple(d.run_ids)) for d in history.deliveries)
    for notice in owed | made:
        if owed[notice] != made[notice]:
            yield f"{made[notice]} deliveries of {notice}, and not {owed[notice]}"
    if not history.deliveries:
        yield "nothing was delivered"

    received = defaultdict(list)
    for recipient, exchanges in history.exchanges.items():
        for request, answer in exchanges:
            received[recipient, request.id].append((request, answer))
    for delivery in history.deliveries:
        if problem := _disagreement(delivery, received.pop((delivery.recipient, delivery.id), [])):
            yield f"delivery {delivery.id} to {delivery.recipient} {problem}"
    yield from (f"{name} got {id_}, which is no delivery" for name, id_ in received)


def _disagreement(delivery, exchanges):
    taken = sum(answer.status == 200 for _, answer in exchanges)
    unsure = sum(each.failure.reason in _MAY_HAVE_ARRIVED for each in delivery.attempts)
    is_accepted = delivery.state == Delivery.STATE_ACCEPTED
    if not is_accepted and not (
        delivery.state == Delivery.STATE_FAILED and delivery.failure.reason
    ):
        return "is neither accepted nor failed for a reason"
    if not is_accepted <= taken <= is_accepted + unsure:
        return f"is in {Delivery.State.Name(delivery.state)}, and was taken {taken} times"
    if len(exchanges) > len(delivery.attempts):
        return f"has {len(delivery.attempts)} attempts, and came {len(exchanges)} times"
    if not is_accepted and delivery.recipient in ("steady", ON_FAILURE):
        return f"failed needlessly: {delivery.failure.reason}"
    for request, _ in exchanges:
        if [run["id"] for run in request.verified()["data"]["runs"]] != list(delivery.run_ids):
            return "named other runs"
    return None


def readers_saw_whole_results(history):
    yield from history.wrong_reads
    if not history.read_count:
        yield "nothing was read"


def loads_took_each_window_once(history):
    for (_, until), (since, _) in pairwise(history.windows):
        if since != until:
            yield f"the window until {until} is followed by one since {since}"
    if history.loaded_journal != history.journal:
        yield f"the target's {len(history.loaded_journal)} rows are not the {len(history.journal)}"


CHECKS = (
    runs_end_once,
    runs_have_the_right_rows,
    failures_are_explained,
    occurrences_have_one_run_or_a_reason,
    deliveries_are_accepted_or_failed,
    readers_saw_whole_results,
    loads_took_each_window_once,
)


def _grouped(messages, field):
    groups = defaultdict(list)
    for message in messages:
        groups[getattr(message, field)].append(message)
    return groups


def _time(timestamp):
    return timestamp.ToDatetime(UTC)
