"""What every bus refuses, so that code which works on one works on the other."""

import re
from collections.abc import Sequence

from pressrun.runtime.bus.interface import MAX_MESSAGE_BYTES, Outgoing
from pressrun.runtime.errors import InvalidArgument, LimitExceeded

_QUEUE = re.compile(r"[a-z][a-z-]*")


def check_queue(queue: str) -> None:
    if not _QUEUE.fullmatch(queue):
        raise InvalidArgument(
            "BAD_QUEUE_NAME", f"{queue!r} cannot name a queue. Use lower-case letters and hyphens."
        )


def check_messages(messages: Sequence[Outgoing]) -> None:
    for message in messages:
        check_queue(message.queue)
        if len(message.data) > MAX_MESSAGE_BYTES:
            raise LimitExceeded(
                "MESSAGE_TOO_LARGE",
                f"A message for {message.queue} has {len(message.data):,} bytes, and the bus "
                f"carries at most {MAX_MESSAGE_BYTES:,}. Send large data through the blob store.",
            )
