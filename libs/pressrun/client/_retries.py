"""Which failed calls are made again, and when. Both clients use it: it never calls or sleeps."""

import time
from typing import Any

from pressrun.runtime.errors import DeadlineExceeded, PressrunError, Unavailable
from pressrun.runtime.rpc.routing import Method

_RETRY_DELAYS = (0.1, 0.3, 1.0)
_HARMLESS_TWICE = ("Get", "List", "Read", "Download", "Export", "Cancel")
LOOK_AGAIN_SECONDS = 0.5


def retry_delays(method: Method, request: Any) -> tuple[float, ...]:
    """The pause before each further try. There are none if a repeat could do something twice."""
    keyed = getattr(request, "request_key", "") or method.name == "StartWorkflowStep"
    return _RETRY_DELAYS if keyed or method.name.startswith(_HARMLESS_TWICE) else ()


class Deadline:
    """One timeout for the several calls that a wait may take."""

    def __init__(self, what: str, timeout: float | None) -> None:
        self._what = what
        self._timeout = timeout
        self._started = time.monotonic()

    def seconds_left(self) -> float | None:
        if self._timeout is None:
            return None
        return max(self._started + self._timeout - time.monotonic(), 0)

    def passed(self) -> DeadlineExceeded:
        return DeadlineExceeded(
            "WAIT_TIMED_OUT", f"{self._what} has not ended within {self._timeout} s. It goes on."
        )

    def check(self) -> None:
        if self.seconds_left() == 0:
            raise self.passed()


class Reconnection(Deadline):
    """Lets a watch outlast a restart of its service. Other streams start again only if unbegun."""

    def __init__(
        self, method: Method, request: Any, timeout: float | None, outage_seconds: float
    ) -> None:
        super().__init__(
            f"{method.name.removeprefix('Watch')} {getattr(request, 'id', '')}", timeout
        )
        self._is_watch = method.name.startswith("Watch")
        self._outage_seconds = outage_seconds
        self._away_since: float | None = None
        self._first_delays = list(retry_delays(method, request))

    def heard(self) -> None:
        self._away_since = None
        self._first_delays.clear()

    def pause_after(self, error: PressrunError) -> float:
        """How long to wait before calling again. Raises if the stream ends here."""
        if self._is_watch and isinstance(error, DeadlineExceeded):
            raise self.passed() from None
        if self._first_delays and isinstance(error, Unavailable):
            return self._first_delays.pop(0)
        if not (self._is_watch and isinstance(error, Unavailable)):
            raise error
        self._away_since = self._away_since or time.monotonic()
        if time.monotonic() - self._away_since > self._outage_seconds:
            raise Unavailable(
                error.reason,
                f"{error.message} Gave up waiting after {self._outage_seconds:g} s "
                "(PRESSRUN_CLIENT_OUTAGE_SECONDS).",
            ) from None
        return LOOK_AGAIN_SECONDS
