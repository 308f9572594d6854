"""The report that a run executes: a version, the draft, or a package that was never saved."""

import asyncio
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sqlalchemy import Connection, Row, delete, exists, select

from pressrun.api.catalog.v1.internal_pb2 import ResolveReportRequest
from pressrun.api.catalog.v1.internal_pb2_grpc import CatalogInternalServiceStub
from pressrun.definition.checks import check_report
from pressrun.definition.model import Report
from pressrun.definition.package import Package
from pressrun.definition.parser import parse_report
from pressrun.runtime.service import Runtime
from pressrun.runtime.state.database import insert_if_absent
from pressrun_renderer.settings import RendererSettings
from pressrun_renderer.tables import definitions, runs

_CACHED_VERSIONS = 32


@dataclass(frozen=True)
class Definition:
    report: Report
    version: int
    """0 for a draft or a package."""
    digest: str
    package: bytes


class Definitions:
    def __init__(self, runtime: Runtime[RendererSettings]) -> None:
        self._catalog = CatalogInternalServiceStub(runtime.peers.channel)
        self._settings = runtime.settings
        self._published = lru_cache(_CACHED_VERSIONS)(self._open)

    async def version(self, account_id: str, report: str, version: int) -> Definition:
        """Asks the catalog every time, as the report may have been archived."""
        found = await self._catalog.ResolveReport(
            ResolveReportRequest(account_id=account_id, report=report, version=version)
        )
        return await asyncio.to_thread(self._published, found.package, found.version)

    async def draft(self, account_id: str, report: str) -> Definition:
        found = await self._catalog.ResolveReport(
            ResolveReportRequest(account_id=account_id, report=report, draft=True)
        )
        return await self.unsaved(found.package)

    async def unsaved(self, package: bytes) -> Definition:
        return await asyncio.to_thread(self._open, package, 0)

    def _open(self, data: bytes, version: int) -> Definition:
        package = Package.from_zip(data, self._settings)
        # A version was checked when it was published.
        report = parse_report(package) if version else check_report(package)
        return Definition(report, version, package.digest, data)


def keep(tx: Connection, account_id: str, definition: Definition) -> None:
    row = {"account_id": account_id, "digest": definition.digest, "package": definition.package}
    insert_if_absent(tx, definitions, row)


def package_of(tx: Connection, run: Row[Any]) -> bytes:
    package: bytes = tx.execute(select(definitions.c.package).where(*_of(run))).scalar_one()
    return package


def drop_if_unused(tx: Connection, run: Row[Any]) -> None:
    used = exists().where(
        runs.c.account_id == run.account_id, runs.c.definition_digest == run.definition_digest
    )
    tx.execute(delete(definitions).where(*_of(run), ~used))


def _of(run: Row[Any]) -> tuple[Any, Any]:
    return definitions.c.account_id == run.account_id, definitions.c.digest == run.definition_digest
