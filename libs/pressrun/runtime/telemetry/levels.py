"""Reads services' levels for a scrape."""

import asyncio
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from prometheus_client.core import GaugeMetricFamily
from sqlalchemy import Connection

from pressrun.runtime.errors import Unavailable
from pressrun.runtime.service import Runtime, Service
from pressrun.runtime.state.tables import outbox, tasks
from pressrun.runtime.telemetry.metrics import Level, row_count

# Well inside Prometheus's own ten seconds, so that counters still arrive while the state hangs.
_READ_SECONDS = 4

_STATE_UP = Level("pressrun_state_up", "1 if the service can read its state.", lambda tx, now: 1)
_OF_EVERY_SERVICE = (
    _STATE_UP,
    row_count(
        "pressrun_tasks_waiting", "Tasks that no worker has.", tasks, tasks.c.claim_token.is_(None)
    ),
    row_count(
        "pressrun_tasks_running", "Tasks that workers have.", tasks, tasks.c.claim_token.isnot(None)
    ),
    row_count(
        "pressrun_events_waiting",
        "Events that the service has sent, and that their consumers have not confirmed.",
        outbox,
        outbox.c.queue.endswith("-inbox"),
    ),
)


async def read_levels(
    runtimes: Mapping[str, Runtime[Any]], services: Mapping[str, Service]
) -> list[GaugeMetricFamily]:
    readings = await asyncio.gather(*(_read(runtimes[name], services[name]) for name in services))
    families: dict[str, GaugeMetricFamily] = {}
    for name, values in zip(services, readings, strict=True):
        for level, value in values.items():
            empty = GaugeMetricFamily(level.name, level.meaning, labels=["service"])
            families.setdefault(level.name, empty).add_metric([name], value)
    return list(families.values())


async def _read(runtime: Runtime[Any], service: Service) -> dict[Level, float]:
    levels = [*_OF_EVERY_SERVICE, *service.levels]
    try:
        async with asyncio.timeout(_READ_SECONDS):
            return await runtime.database.read(_values, levels, runtime.clock())
    except (Unavailable, TimeoutError):
        # The others are left out: a queue that cannot be seen is not an empty one.
        return {_STATE_UP: 0}


def _values(tx: Connection, levels: Sequence[Level], now: datetime) -> dict[Level, float]:
    return {level: level.read(tx, now) for level in levels}
