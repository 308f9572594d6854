"""Where a service and its workers meet on the bus."""

from enum import StrEnum


class Lane(StrEnum):
    """A worker always has room for one task of each, so that neither waits for the other."""

    USUAL = "tasks"
    BULK = "bulk-tasks"
    """For work of many tasks, which would keep every worker busy for long."""


def task_queue(service: str, lane: Lane) -> str:
    return f"{service}-{lane}"
