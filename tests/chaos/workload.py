"""The writer and the callers, each a thread that repeats one step. They use the public API only."""

import itertools
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from functools import partial

import psycopg

from pressrun.api.refresher.v1.load_pb2 import RunLoadRequest, WatchLoadRunRequest
from pressrun.api.refresher.v1.load_pb2_grpc import LoadServiceStub
from pressrun.api.scheduler.v1.occurrence_pb2 import ListOccurrencesRequest
from pressrun.api.scheduler.v1.occurrence_pb2_grpc import OccurrenceServiceStub
from pressrun.api.scheduler.v1.schedule_pb2 import (
    CreateScheduleRequest,
    PauseScheduleRequest,
    Schedule,
)
from pressrun.api.scheduler.v1.schedule_pb2_grpc import ScheduleServiceStub
from pressrun.client import (
    DataLoss,
    DeadlineExceeded,
    InvalidArgument,
    RefreshFailed,
    Unavailable,
)
from pressrun.runtime.clock import utc_now
from tests.chaos.history import Start
from tests.chaos.ledger import Wrong
from tests.chaos.project import CRONS, ON_FAILURE, RECIPIENTS, VIEWS

_CALLERS = 2
_PATIENCE_SECONDS = 180


class Workload:
    def __init__(self, client, ledger, history, grace_seconds):
        self._client = client
        self._ledger = ledger
        self._history = history
        self._grace_seconds = grace_seconds
        self._schedules = ScheduleServiceStub(client.channel)
        self._occurrences = OccurrenceServiceStub(client.channel)
        self._loads = LoadServiceStub(client.channel)
        self._numbers = itertools.count()
        self._floors = dict.fromkeys(VIEWS, 0)
        """By view: the oldest version that a read may still give."""
        self._last_asked_version = 0
        """What the source held when the partial view's last refresh was asked for."""
        self._threads = []
        self._stopping = threading.Event()
        self._abandoned = threading.Event()

    def __enter__(self):
        # From here on a reader has rows to get, however many refreshes fail.
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda view: self._client.view(view).refresh(), VIEWS))
        self._save_schedule(CRONS[0], cron="* * * * *")
        self._save_schedule(CRONS[1], cron="* * * * *", refresh=["partial", "chunked"])
        self._save_one_off()  # Even a short trial then has deliveries.
        steps = [
            (self._write, 0.05),
            (self._load, 5),
            *[(self._schedule_once, 1)] * _CALLERS,
            *[(self._run, 1.5)] * _CALLERS,
            (partial(self._refresh, "chunked"), 2),
            (partial(self._refresh, "partial"), 1),
            (partial(self._refresh, "branches"), 5),
            *((partial(self._read, view), 0.7) for view in VIEWS),
        ]
        self._threads = [
            threading.Thread(target=self._repeat, args=each, daemon=True) for each in steps
        ]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._abandoned.set()

    def finish(self):
        """Let each caller see its work end, and stop the timetables."""
        self._stopping.set()
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        if stuck := sum(thread.is_alive() for thread in self._threads):
            self._history.surprises.append(f"{stuck} callers still wait for their work to end")
        # A pause leaves a due time that has not fired yet unrecorded until the resumption.
        self._history.pause_time = utc_now() - timedelta(seconds=5)
        for name in CRONS:
            self._persist(self._schedules.PauseSchedule, PauseScheduleRequest(name=name))

    def _repeat(self, step, pause_seconds):
        while not self._stopping.is_set():
            try:
                step()
            except Exception:
                self._history.surprises.append(traceback.format_exc(limit=-2))
            self._stopping.wait(pause_seconds)

    def _persist(self, call, *args, **kwargs):
        """As a careful caller does: repeat the call until it gets an answer."""
        while True:
            try:
                return call(*args, **kwargs)
            except (Unavailable, DeadlineExceeded) as error:
                self._history.waited_out[error.reason] += 1
                if self._abandoned.wait(0.3):
                    raise

    def _write(self):
        with suppress(psycopg.OperationalError):
            self._ledger.write()

    def _run(self):
        key = f"key-{next(self._numbers)}"
        versions = self._ledger.committed, self._floors["partial"]
        for _ in range(2):  # As after a restart of the caller.
            run = self._persist(self._client.start, "statement", {"tag": key}, key=key)
            self._history.starts.append(Start(key, run.id, *versions))
        *_, ended = self._persist(lambda: list(run.watch()))
        self._history.seen_ends.append(ended.message)

    def _refresh(self, view):
        full, version = view != "partial", self._ledger.committed
        if not full:  # It may join one under way, but that began after the last had ended.
            version, self._last_asked_version = self._last_asked_version, version
        with suppress(RefreshFailed):  # The view's history has the reason.
            self._persist(self._client.view(view).refresh, full=full)
            self._floors[view] = max(self._floors[view], version)

    def _read(self, view):
        history, model = self._history, self._ledger.model

        def read():
            floor, started = self._floors[view], time.monotonic()
            try:
                return floor, self._client.view(view).to_arrow().to_pylist()
            except DataLoss as error:
                if time.monotonic() - started < self._grace_seconds:
                    raise
                raise Unavailable("READ_OUTLASTED_GRACE", error.message) from error

        floor, rows = self._persist(read)
        history.read_count += 1
        judge = model.version_of_branches if view == "branches" else model.version_of_accounts
        try:
            if (version := judge(rows)) < floor:
                raise Wrong(f"version {version} came after version {floor}")
            self._floors[view] = max(self._floors[view], version)
        except Wrong as wrong:
            history.wrong_reads.append(f"{view}: {wrong}")

    def _load(self):
        run = self._persist(self._loads.RunLoad, RunLoadRequest(name="journal"))
        self._persist(lambda: list(self._loads.WatchLoadRun(WatchLoadRunRequest(id=run.id))))

    def _schedule_once(self):
        name = self._save_one_off()
        # Waiting keeps a slow machine from piling up a backlog.
        while name and not (self._persist(self._has_ended, name) or self._stopping.wait(1)):
            pass

    def _save_one_off(self):
        """Its name, if it is known to be saved."""
        number, at = next(self._numbers), utc_now() + timedelta(seconds=3)
        name, refresh = f"once-{number}", ["partial"] if number % 2 else []
        try:
            self._save_schedule(name, at=f"{at:%Y-%m-%dT%H:%M:%S}", refresh=refresh)
        except (Unavailable, DeadlineExceeded) as error:  # It may have been saved all the same.
            self._history.waited_out[error.reason] += 1
        except InvalidArgument:
            if utc_now() < at.replace(microsecond=0):  # Otherwise a fault held it up too long.
                raise
        else:
            self._history.one_offs.add(name)
            return name
        return None

    def _has_ended(self, schedule):
        listed = self._occurrences.ListOccurrences(ListOccurrencesRequest(schedule=schedule))
        return any(each.HasField("end_time") for each in listed.occurrences)

    def _save_schedule(self, name, **values):
        schedule = Schedule(
            name=name,
            report="statement",
            parameters={"tag": {"values": [name]}},
            run_as="nightly",
            recipients=RECIPIENTS,
            on_failure=[ON_FAILURE],
            **values,
        )
        self._schedules.CreateSchedule(CreateScheduleRequest(schedule=schedule))
