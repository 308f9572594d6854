"""A file is removed once no view or snapshot names it, and its readers have had their grace."""

import asyncio
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, insert, or_, select, update

from pressrun.api.common.v1.manifest_pb2 import Manifest
from pressrun.runtime.blobs.late_files import next_sweep_time
from pressrun.runtime.ids import new_id
from pressrun.runtime.loops import Loop
from pressrun.runtime.service import Runtime
from pressrun_refresher.settings import RefresherSettings
from pressrun_refresher.tables import file_names, occurrences, paged_results, pipelines, sweeps

_BATCH = 50


def attempt_folder(token: str) -> str:
    return f"rows/{token}/"


def _folder_of(key: str) -> str:
    return key.rpartition("/")[0] + "/"


class Collection:
    def __init__(self, runtime: Runtime[RefresherSettings]) -> None:
        self._database = runtime.database
        self._blobs = runtime.blobs
        self._grace = timedelta(seconds=runtime.settings.blob_grace_seconds)
        self._settings = runtime.settings

    @property
    def loop(self) -> Loop:
        return Loop("collect", self.collect_due, min(self._grace.total_seconds(), 60))

    def name_also(self, tx: Connection, holder_id: str, manifests: Iterable[Manifest]) -> None:
        self._add(tx, holder_id, _keys(manifests), _names_of(tx, holder_id))

    def name_only(
        self, tx: Connection, holder_id: str, manifests: Iterable[Manifest], now: datetime
    ) -> None:
        """The holder names these files from now on, and lets go of any others."""
        wanted, named = _keys(manifests), _names_of(tx, holder_id)
        self._add(tx, holder_id, wanted, named)
        dropped = {key for key, expire_time in named.items() if not expire_time} - wanted
        _set_expiry(tx, holder_id, dropped, now + self._grace)
        for folder in set(map(_folder_of, dropped)):
            self._add_sweep(tx, folder, now, None)

    def sweep_later(self, tx: Connection, folder: str, now: datetime) -> None:
        """For the folder of an attempt that has ended, which can publish nothing more."""
        self._add_sweep(tx, folder, now, now)

    async def collect_due(self, now: datetime) -> int:
        due = select(sweeps).where(sweeps.c.due_time <= now).limit(_BATCH)
        rows = await self._database.read(lambda tx: tx.execute(due).all())
        for row in rows:
            needed = await self._database.read(_needed_in, row.folder, now)
            await asyncio.to_thread(self._remove_others, row.folder, needed)
            await self._database.write(self._swept, row, now)
        await self._database.write(_forget_expired, now)
        return len(rows)

    def _add_sweep(
        self, tx: Connection, folder: str, now: datetime, end_time: datetime | None
    ) -> None:
        row = {"id": new_id(), "folder": folder, "due_time": now + self._grace}
        tx.execute(insert(sweeps), {**row, "end_time": end_time})

    def _swept(self, tx: Connection, sweep: Row[Any], now: datetime) -> None:
        expired, own = file_names.c.expire_time <= now, sweeps.c.id == sweep.id
        tx.execute(delete(file_names).where(file_names.c.folder == sweep.folder, expired))
        if again := next_sweep_time(sweep.end_time, now, self._settings):
            tx.execute(update(sweeps).where(own).values(due_time=again))
        else:
            tx.execute(delete(sweeps).where(own))

    def _add(
        self, tx: Connection, holder_id: str, keys: set[str], named: dict[str, datetime | None]
    ) -> None:
        _set_expiry(tx, holder_id, {key for key in keys if named.get(key)}, None)
        new = [
            {"holder_id": holder_id, "key": key, "folder": _folder_of(key)}
            for key in keys - named.keys()
        ]
        if new:
            tx.execute(insert(file_names), new)

    def _remove_others(self, folder: str, needed: set[str]) -> None:
        self._blobs.delete([b.key for b in self._blobs.list(folder) if b.key not in needed])


def _keys(manifests: Iterable[Manifest]) -> set[str]:
    return {file.key for manifest in manifests for file in manifest.files}


def _names_of(tx: Connection, holder_id: str) -> dict[str, datetime | None]:
    query = select(file_names.c.key, file_names.c.expire_time).filter_by(holder_id=holder_id)
    return {row.key: row.expire_time for row in tx.execute(query)}


def _set_expiry(tx: Connection, holder_id: str, keys: set[str], time: datetime | None) -> None:
    if keys:
        name = file_names.c.holder_id == holder_id, file_names.c.key == bindparam("file")
        change = update(file_names).where(*name).values(expire_time=time)
        tx.execute(change, [{"file": key} for key in keys])


def _needed_in(tx: Connection, folder: str, now: datetime) -> set[str]:
    live = or_(file_names.c.expire_time.is_(None), file_names.c.expire_time > now)
    return set(tx.scalars(select(file_names.c.key).where(file_names.c.folder == folder, live)))


def _forget_expired(tx: Connection, now: datetime) -> None:
    for table in (pipelines, occurrences, paged_results):
        tx.execute(delete(table).where(table.c.expire_time <= now))
