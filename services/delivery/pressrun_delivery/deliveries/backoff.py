"""How long a delivery waits for its next attempt."""

import random

from pressrun_delivery.settings import DeliverySettings

_JITTER = 0.25
_MOST_DOUBLINGS = 64


def retry_delay(tried: int, asked_seconds: float, settings: DeliverySettings) -> float | None:
    """Seconds to wait after `tried` passing failures, or None if that was the last attempt."""
    if tried >= settings.delivery_attempts:
        return None
    backoff = settings.delivery_backoff_seconds * 2.0 ** min(tried - 1, _MOST_DOUBLINGS)
    # Only ever longer, so that no attempt comes before the time that was asked for.
    spread = max(backoff, asked_seconds) * random.uniform(1, 1 + _JITTER)
    return min(spread, settings.max_delivery_delay_seconds)
