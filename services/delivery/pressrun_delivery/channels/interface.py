"""What a channel does, and how it says whether a failure will pass."""

from typing import Protocol

from pressrun.api.delivery.v1.recipient_pb2 import Recipient
from pressrun.runtime.errors import FailedPrecondition, Unavailable
from pressrun_delivery.notification import Notification

HIDDEN = "***"
"""What replies show for a secret."""


class Undeliverable(FailedPrecondition):
    """Trying again would give the same answer."""


class TryLater(Unavailable):
    def __init__(self, reason: str, message: str, after_seconds: float = 0) -> None:
        super().__init__(reason, message)
        self.after_seconds = after_seconds


class Channel(Protocol):
    def settle(self, recipient: Recipient, before: Recipient) -> list[str]:
        """Check what a caller wrote, take what it hides from `before`, and give warnings."""

    def hide_secrets(self, recipient: Recipient) -> None: ...

    async def send(self, recipient: Recipient, notification: Notification) -> None:
        """Returns once the other side has taken it. Otherwise `TryLater` or `Undeliverable`."""
