"""What the services may assume of a blob store.

Methods block, and are safe to call from several threads. A blob appears whole or not at all.
Reading a missing one raises `DataLoss`, and a store that cannot be reached raises `Unavailable`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True)
class BlobInfo:
    key: str
    size: int
    write_time: datetime


class Blobs(Protocol):
    def put(self, key: str, data: bytes) -> None: ...

    def upload(self, key: str, path: Path) -> None:
        """Store a local file without holding it in memory."""

    def get(self, key: str) -> bytes: ...

    def stream(self, key: str) -> Iterator[bytes]:
        """The blob in pieces of at most 1 MiB."""

    def download(self, key: str, path: Path) -> None:
        """Make the blob readable at a new local path. The caller must not change that file."""

    def list(self, prefix: str) -> Iterator[BlobInfo]:
        """Every blob below a prefix that ends in a slash, in no particular order."""

    def delete(self, keys: Iterable[str]) -> None:
        """Remove blobs. One that is already gone is no error."""
