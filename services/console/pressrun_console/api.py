"""The services, as one person may call them."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, cast

import grpc

from pressrun.api.catalog.v1.principal_pb2_grpc import PrincipalServiceStub
from pressrun.api.catalog.v1.report_pb2_grpc import ReportServiceStub
from pressrun.api.catalog.v1.sign_in_pb2_grpc import SignInServiceStub
from pressrun.api.delivery.v1.delivery_pb2_grpc import DeliveryServiceStub
from pressrun.api.refresher.v1.refresh_pb2_grpc import RefreshServiceStub
from pressrun.api.refresher.v1.rows_pb2_grpc import RowServiceStub
from pressrun.api.refresher.v1.view_pb2_grpc import ViewServiceStub
from pressrun.api.renderer.v1.run_pb2_grpc import RunServiceStub
from pressrun.api.scheduler.v1.occurrence_pb2_grpc import OccurrenceServiceStub
from pressrun.api.scheduler.v1.schedule_pb2_grpc import ScheduleServiceStub
from pressrun.runtime.rpc.peers import Peers
from pressrun.runtime.rpc.transport import bearer


class _WithToken:
    """Adds one token to the calls on connections that everybody shares."""

    def __init__(self, peers: Peers, token: str) -> None:
        self._peers = peers
        self._metadata = bearer(token)

    def __getattr__(self, kind: str) -> Callable[..., Any]:
        """`unary_unary` and its kin, which generated stubs call once for each method."""
        prepare = getattr(self._peers, kind)
        return lambda path, **codecs: partial(prepare(path, **codecs), metadata=self._metadata)


def _stub(kind: Callable[[grpc.aio.Channel], Any]) -> cached_property[Any]:
    return cached_property(lambda api: kind(api.channel))


class Api:
    principals = _stub(PrincipalServiceStub)
    sign_in = _stub(SignInServiceStub)
    reports = _stub(ReportServiceStub)
    runs = _stub(RunServiceStub)
    views = _stub(ViewServiceStub)
    rows = _stub(RowServiceStub)
    refreshes = _stub(RefreshServiceStub)
    schedules = _stub(ScheduleServiceStub)
    occurrences = _stub(OccurrenceServiceStub)
    deliveries = _stub(DeliveryServiceStub)

    def __init__(self, peers: Peers, token: str) -> None:
        """`peers` must have no token of its own."""
        self.channel = cast(grpc.aio.Channel, _WithToken(peers, token))
