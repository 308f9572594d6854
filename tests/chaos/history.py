"""What callers saw during the faults, and what the installation says afterwards."""

import csv
import io
from collections import Counter
from dataclasses import dataclass, field

from pressrun.api.delivery.v1 import delivery_pb2, delivery_pb2_grpc
from pressrun.api.refresher.v1 import load_pb2, load_pb2_grpc, refresh_pb2, refresh_pb2_grpc
from pressrun.api.scheduler.v1 import (
    occurrence_pb2,
    occurrence_pb2_grpc,
    schedule_pb2,
    schedule_pb2_grpc,
)
from pressrun.client import paged
from tests.chaos.ledger import Model, connect
from tests.chaos.project import VIEWS


@dataclass(frozen=True)
class Start:
    """A request for a run, which Pressrun accepted."""

    key: str
    run_id: str
    version: int
    """What the source held before the key was first sent."""
    stored_version: int = 0
    """What the partial view was known to hold by then."""


@dataclass
class History:
    model: Model
    blows: list = field(default_factory=list)

    starts: list = field(default_factory=list)
    seen_ends: list = field(default_factory=list)
    """Runs, as their callers saw them end."""
    one_offs: set = field(default_factory=set)
    """The schedules whose creation was confirmed."""
    pause_time: object = None
    """Every due time before this must have its occurrence."""
    read_count: int = 0
    wrong_reads: list = field(default_factory=list)
    waited_out: Counter = field(default_factory=Counter)
    """The passing errors that callers met, by reason."""
    surprises: list = field(default_factory=list)
    """Their other errors."""
    exchanges: dict = field(default_factory=dict)
    """By recipient: each request that it got, with its answer."""

    runs: list = field(default_factory=list)
    outputs: dict = field(default_factory=dict)
    """By run id, then by name: the bytes."""
    refreshes: list = field(default_factory=list)
    load_runs: list = field(default_factory=list)
    schedules: list = field(default_factory=list)
    occurrences: list = field(default_factory=list)
    deliveries: list = field(default_factory=list)
    windows: list = field(default_factory=list)
    journal: list = field(default_factory=list)
    """The source's entries before the load's stored time."""
    loaded_journal: list = field(default_factory=list)

    def ask_pressrun(self, client):
        channel = client.channel
        runs = list(client.list_runs())
        self.runs = [run.message for run in runs]
        self.outputs = {run.id: {each.name: each.read() for each in run.outputs} for run in runs}

        refreshes = refresh_pb2_grpc.RefreshServiceStub(channel).ListRefreshes
        for view in VIEWS:
            self.refreshes += paged(refreshes, refresh_pb2.ListRefreshesRequest(view=view))
        load_runs = load_pb2_grpc.LoadServiceStub(channel).ListLoadRuns
        self.load_runs += paged(load_runs, load_pb2.ListLoadRunsRequest(load="journal"))

        schedules = schedule_pb2_grpc.ScheduleServiceStub(channel).ListSchedules
        self.schedules += paged(schedules, schedule_pb2.ListSchedulesRequest())
        occurrences = occurrence_pb2_grpc.OccurrenceServiceStub(channel).ListOccurrences
        for schedule in self.schedules:
            request = occurrence_pb2.ListOccurrencesRequest(schedule=schedule.name)
            self.occurrences += paged(occurrences, request)

        deliveries = delivery_pb2_grpc.DeliveryServiceStub(channel)
        self.deliveries = [
            deliveries.GetDelivery(delivery_pb2.GetDeliveryRequest(id=each.id))
            for each in paged(deliveries.ListDeliveries, delivery_pb2.ListDeliveriesRequest())
        ]

    def ask_databases(self, source_url, mart_url):
        with connect(source_url) as source, connect(mart_url) as mart:
            self.windows = mart.execute("select * from windows order by 1, 2").fetchall()
            self.loaded_journal = mart.execute("select * from journal order by 1").fetchall()
            until = "select loaded_until from pressrun_load_steps where step_name = 'copy'"
            before = "select * from journal where changed < %s order by 1"
            self.journal = source.execute(before, mart.execute(until).fetchone()).fetchall()


def csv_rows(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))
