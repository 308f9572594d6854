"""Each check passes a sound history, and finds a violation that is planted in it."""

import csv
import io
import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import psutil
import psycopg
import pytest

from pressrun.api.delivery.v1.delivery_pb2 import Delivery
from pressrun.api.refresher.v1.load_pb2 import LoadRun
from pressrun.api.refresher.v1.refresh_pb2 import Refresh
from pressrun.api.renderer.v1.run_pb2 import Run
from pressrun.api.scheduler.v1.occurrence_pb2 import Occurrence
from pressrun.api.scheduler.v1.schedule_pb2 import Schedule
from tests.chaos import checks, leftovers
from tests.chaos.disk import keep_full
from tests.chaos.faults import Blow, Fault, plan
from tests.chaos.history import History, Start
from tests.chaos.ledger import Model, Wrong
from tests.chaos.project import ON_FAILURE, RECIPIENTS
from tests.support.receivers import Answer

DUE = datetime(2027, 1, 4, 6, tzinfo=UTC)
TIMES = {"create_time": DUE, "end_time": DUE}
COLUMNS = ("id", "balance", "version")


def as_csv(header, rows):
    text = io.StringIO()
    csv.writer(text).writerows([header, *rows])
    return text.getvalue().encode()


def outputs_of(model, tag):
    accounts, version = as_csv(COLUMNS, model.rows.values()), len(model.states) - 1
    totals = [(*each, version, tag) for each in enumerate(model.states[-1].totals)]
    branches = as_csv(("branch", "total", "version", "tag"), totals)
    return {"fresh": accounts, "stored": accounts, "branches": branches}


def exchange(delivery_id, run_ids, status=200):
    body = json.dumps({"data": {"runs": [{"id": each} for each in run_ids]}})
    return SimpleNamespace(id=delivery_id, verified=lambda: json.loads(body)), Answer(status)


@pytest.fixture
def history():
    """A caller's run, and a scheduled one with its deliveries."""
    model = Model(seed=1)
    model.advance()
    model.commit_times.append(DUE - timedelta(seconds=1))
    done = {"state": "STATE_SUCCEEDED", **TIMES}
    notices = [(name, "run.succeeded", ["timed"]) for name in RECIPIENTS]
    notices.append((ON_FAILURE, "delivery.failed", []))
    accepted = {"schedule": "cron", "state": "STATE_ACCEPTED", "attempts": [{"number": 1}]}
    return History(
        model,
        starts=[Start("key", "asked", 1, 1)],
        seen_ends=[Run(id="asked", request_key="key", **done)],
        pause_time=DUE + timedelta(seconds=30),
        read_count=1,
        runs=[
            Run(id="asked", request_key="key", **done),
            Run(id="timed", schedule="cron", due_time=DUE, **done),
        ],
        outputs={"asked": outputs_of(model, "key"), "timed": outputs_of(model, "cron")},
        refreshes=[Refresh(**done)],
        load_runs=[LoadRun(**done)],
        schedules=[Schedule(name="cron", cron="* * * * *", create_time=DUE - timedelta(seconds=9))],
        occurrences=[Occurrence(schedule="cron", due_time=DUE, runs=[{"id": "timed"}], **done)],
        deliveries=[
            Delivery(id=name, recipient=name, type=kind, run_ids=ids, **accepted)
            for name, kind, ids in notices
        ],
        exchanges={name: [exchange(name, ids)] for name, _, ids in notices},
        windows=[(0, 1), (1, 2)],
    )


def failed_refresh(history, reason, *parts):
    history.refreshes.append(Refresh(failure={"reason": reason, "message": "Why."}, **TIMES))
    history.blows += [Blow("a fault", part, DUE, DUE) for part in parts]


def cut_last_row(history):
    outputs = history.outputs["asked"]
    outputs["fresh"] = b"".join(outputs["fresh"].splitlines(keepends=True)[:-1])


def test_sound_history_passes_even_with_an_explained_failure(history):
    failed_refresh(history, "DISK_FULL", "disk")
    assert [violation for check in checks.CHECKS for violation in check(history)] == []


PLANTS = {
    checks.runs_end_once: [
        lambda h: h.runs.pop(0),
        lambda h: h.runs.append(Run(id="twin", request_key="key", state="STATE_SUCCEEDED")),
        lambda h: setattr(h.runs[1], "state", Run.STATE_RENDERING),
        lambda h: h.runs[0].end_time.GetCurrentTime(),
    ],
    checks.runs_have_the_right_rows: [
        cut_last_row,
        lambda h: h.outputs["asked"].pop("stored"),
        lambda h: h.outputs.update(asked=h.outputs["timed"]),
        lambda h: h.outputs.update(asked=outputs_of(Model(seed=1), "key")),
        lambda h: h.outputs.update(timed=outputs_of(Model(seed=1), "cron")),
        lambda h: h.outputs["asked"].update(stored=outputs_of(Model(seed=1), "key")["stored"]),
        lambda h: setattr(h.runs[0], "state", Run.STATE_FAILED),
    ],
    checks.failures_are_explained: [
        lambda h: failed_refresh(h, "INTERNAL", "disk"),
        lambda h: failed_refresh(h, "DISK_FULL", "source"),
        lambda h: failed_refresh(h, "WORKER_LOST", "worker", "bus"),
        lambda h: [failed_refresh(h, "DISK_FULL", "disk") for _ in range(3)],
        lambda h: h.load_runs.append(LoadRun()),
        lambda h: h.surprises.append("NotFound"),
    ],
    checks.occurrences_have_one_run_or_a_reason: [
        lambda h: setattr(h, "pause_time", DUE + timedelta(minutes=1)),
        lambda h: h.occurrences.append(h.occurrences[0]),
        lambda h: h.runs.pop(),
        lambda h: h.runs.append(Run(id="twin", schedule="cron", due_time=DUE)),
        lambda h: setattr(h.occurrences[0], "state", Occurrence.STATE_RUNNING),
        lambda h: h.one_offs.add("lost"),
    ],
    checks.deliveries_are_accepted_or_failed: [
        lambda h: h.deliveries.pop(),
        lambda h: setattr(h.deliveries[1], "state", Delivery.STATE_PENDING),
        lambda h: h.exchanges.update(steady=[exchange("steady", ["timed"], 503)]),
        lambda h: h.exchanges.update(steady=[exchange("steady", ["timed"])] * 2),
        lambda h: h.exchanges.update(steady=[exchange("steady", ["asked"])]),
        lambda h: h.exchanges["steady"].append(exchange("unknown", [])),
    ],
    checks.readers_saw_whole_results: [
        lambda h: h.wrong_reads.append("torn"),
        lambda h: setattr(h, "read_count", 0),
    ],
    checks.loads_took_each_window_once: [
        lambda h: h.windows.append((1, 2)),
        lambda h: h.windows.append((3, 4)),
        lambda h: h.journal.append((1, DUE)),
    ],
}


@pytest.mark.parametrize(
    ("check", "plant"), [(check, plant) for check in checks.CHECKS for plant in PLANTS[check]]
)
def test_planted_violation_is_found(history, check, plant):
    plant(history)
    assert list(check(history))


def test_result_that_mixes_two_states_is_wrong_even_if_it_adds_up():
    model = Model(seed=1)
    before = dict(model.rows)
    first, second = model.advance()[0], model.advance()[0]

    def rows_after(changes):
        rows = before | {row[0]: row for row in changes}
        return [dict(zip(COLUMNS, row, strict=True)) for row in rows.values()]

    assert model.version_of_accounts(rows_after(first + second)) == 2
    with pytest.raises(Wrong, match=r"add up to 200000\.00 are not version 2"):
        model.version_of_accounts(rows_after(second))


def test_stray_and_missing_blobs_are_found():
    runs = [Run(id="run", outputs=[{"storage": "STORAGE_FILE"}, {"storage": "STORAGE_DATABASE"}])]
    sound = {"rows/a/1", "outputs/run/won/0.csv"}

    def found(keys):
        return len(list(leftovers.stray_blobs(keys, {"rows/a/1"}, runs)))

    assert found(sound) == 0
    for key in (*sound, "rows/a/2", "outputs/run/lost/0.csv", ".incoming/half"):
        assert found(sound ^ {key}) == 1


def test_stray_folder_process_and_session_are_found(tmp_path, postgres):
    (tmp_path / "worker").mkdir()
    assert not list(leftovers.stray_temporary_files(tmp_path, 1))
    assert list(leftovers.stray_temporary_files(tmp_path, 0))
    (tmp_path / "worker" / "spill").touch()
    assert list(leftovers.stray_temporary_files(tmp_path, 1))
    assert list(leftovers.stray_processes([psutil.Process()], 0))
    with psycopg.connect(postgres.url()) as forgotten:
        forgotten.execute("select 'forgotten'")
        assert any("forgotten" in each for each in leftovers.stray_sessions(postgres.url()))


def test_a_seed_gives_one_plan_with_every_kind_of_fault():
    faults = [Fault(name, "bus", None) for name in "abcdefgh"]
    assert plan(faults, 7, 20) == plan(faults, 7, 20) != plan(faults, 8, 20)
    assert set(plan(faults, 7, 8)) == set(faults)


def test_the_machines_own_disk_is_never_filled(tmp_path):
    with pytest.raises(ValueError, match="own disk"):
        keep_full(tmp_path / "absent", 0)
