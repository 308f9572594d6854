"""A schedule that falls due as soon as the machine allows."""

from datetime import datetime, timedelta
from pathlib import Path

from pressrun.runtime.clock import utc_now
from pressrun.runtime.errors import InvalidArgument
from pressrun_cli.resources.applying import Applier
from pressrun_cli.resources.files import read_project

_FIRST_LEAD = timedelta(seconds=0.25)


def schedule_soon(applier: Applier, file: Path) -> datetime:
    """Apply the file's one schedule, with an `at` just ahead. Returns that time."""
    project = read_project([file])
    (schedule,) = project.resources
    lead = _FIRST_LEAD
    while True:
        due = (utc_now() + lead + timedelta(seconds=1)).replace(microsecond=0)
        schedule.message.at = due.isoformat()
        try:
            applier.apply(project)
        except InvalidArgument as error:
            if error.reason != "TIME_PASSED":
                raise
            # A busy machine took longer to save it. A call has a deadline, so this ends.
            lead *= 4
        else:
            return due
