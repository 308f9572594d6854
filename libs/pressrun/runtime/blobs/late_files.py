"""A frozen worker writes its file when it thaws, which may be after its folder has been swept."""

from datetime import datetime, timedelta

from pydantic import NonNegativeFloat

from pressrun.runtime.settings import SettingsGroup


class LateFileSettings(SettingsGroup):
    late_file_days: NonNegativeFloat = 90
    """For how long after a read or a run the files of a worker frozen in it are looked for."""


def next_sweep_time(
    end_time: datetime | None, now: datetime, settings: LateFileSettings
) -> datetime | None:
    """After a sweep at one hour from the work's end, the next come at 8, 64 and 512 hours."""
    longest = timedelta(days=settings.late_file_days)
    if end_time is None or now >= end_time + longest:
        return None
    return end_time + min((now - end_time) * 8, longest)
