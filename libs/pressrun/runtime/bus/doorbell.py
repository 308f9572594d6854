"""Wakes consumers in other processes with a loopback datagram that names their queue.

A ring only says "look", so one that is lost or stray does no harm.
"""

import asyncio
import socket
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Self

_LOOPBACK = "127.0.0.1"


def ring(queue: str, ports: Iterable[int]) -> None:
    for port in ports:
        with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as sender:
            sender.sendto(queue.encode(), (_LOOPBACK, port))


class Doorbell(asyncio.DatagramProtocol):
    port: int
    _transport: asyncio.DatagramTransport

    def __init__(self) -> None:
        self._waiters: defaultdict[bytes, set[asyncio.Event]] = defaultdict(set)

    @classmethod
    async def open(cls) -> Self:
        loop = asyncio.get_running_loop()
        transport, doorbell = await loop.create_datagram_endpoint(cls, local_addr=(_LOOPBACK, 0))
        doorbell._transport = transport
        doorbell.port = transport.get_extra_info("sockname")[1]
        return doorbell

    @contextmanager
    def listen(self, queue: str) -> Iterator[asyncio.Event]:
        """An event that is set at each ring for the queue."""
        rung = asyncio.Event()
        waiters = self._waiters[queue.encode()]
        waiters.add(rung)
        try:
            yield rung
        finally:
            waiters.remove(rung)

    def datagram_received(self, data: bytes, addr: object) -> None:
        for rung in self._waiters.get(data, ()):
            rung.set()

    def close(self) -> None:
        self._transport.close()
        for waiters in self._waiters.values():
            for rung in waiters:
                rung.set()
