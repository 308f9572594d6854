"""Who may start a run, steer it, and read what it made."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Row

from pressrun.api.catalog.v1 import internal_pb2 as catalog
from pressrun.api.catalog.v1.internal_pb2_grpc import CatalogInternalServiceStub
from pressrun.api.common.v1.common_pb2 import Caller, DataAccess
from pressrun.api.refresher.v1.internal_pb2 import CheckViewsRequest
from pressrun.api.refresher.v1.internal_pb2_grpc import RefresherInternalServiceStub
from pressrun.api.renderer.v1.work_pb2 import RunOrder
from pressrun.definition.model import Report, ViewSource
from pressrun.runtime.errors import (
    FailedPrecondition,
    NotFound,
    PermissionDenied,
)
from pressrun.runtime.permissions import Permission, is_admin, require
from pressrun.runtime.service import Runtime
from pressrun_renderer.folders import store as folders
from pressrun_renderer.settings import RendererSettings


class Access:
    def __init__(self, runtime: Runtime[RendererSettings]) -> None:
        self._database = runtime.database
        self._catalog = CatalogInternalServiceStub(runtime.peers.channel)
        self._refresher = RefresherInternalServiceStub(runtime.peers.channel)

    async def principal(self, account_id: str, principal_id: str) -> Caller:
        return await self._catalog.GetCaller(
            catalog.GetCallerRequest(account_id=account_id, principal_id=principal_id)
        )

    async def bot(self, caller: Caller, name: str) -> Caller:
        return await self._catalog.AuthorizeBot(
            catalog.AuthorizeBotRequest(caller=caller, bot=name)
        )

    async def check_may_run(self, runner: Caller, order: RunOrder) -> None:
        """Its data is checked by the refresher, as it is captured."""
        require(runner, Permission.REPORT_RUN)
        if order.writes_files:
            require(runner, Permission.FILE_WRITE, Permission.FOLDER_READ)
            await self.check_folders(runner, order.folders)

    async def check_may_steer(self, caller: Caller, run: Row[Any]) -> None:
        if not await self._acts_for(caller, run):
            name = run.run_order.principal
            raise PermissionDenied(
                "NOT_YOUR_RUN", f"Run {run.id} belongs to {name}. Ask them, or an administrator."
            )

    async def may_see_values(self, reader: Caller, run: Row[Any]) -> bool:
        """Until a run has captured its data, nothing records which access that took."""
        if await self._acts_for(reader, run):
            return True
        if run.capture_time is None:
            return False
        try:
            await self.check_data(reader, run.access)
            await self.check_folders(reader, run.run_order.folders)
        except (PermissionDenied, NotFound):
            return False
        return True

    async def check_folders(self, caller: Caller, names: Sequence[str]) -> None:
        for name in names:
            row = await self._database.read(folders.get, caller.account_id, name)
            require(caller, Permission.FOLDER_READ)
            folders.check_member(caller, row.folder)

    async def check_data(self, reader: Caller, used: DataAccess) -> None:
        """Checked at this moment, whatever the reader could do when the run was made."""
        if used.login_ids:
            await self._catalog.CheckLogins(
                catalog.CheckLoginsRequest(caller=reader, login_ids=used.login_ids)
            )
        if used.view_ids:
            await self._refresher.CheckViews(
                CheckViewsRequest(caller=reader, view_ids=used.view_ids)
            )

    async def data_for(self, runner: Caller, report: Report) -> DataAccess:
        """What a run of the report would use, if the runner may read all its sources."""
        used = DataAccess()
        if views := [source.view for source in report.sources if isinstance(source, ViewSource)]:
            used = await self._refresher.CheckViews(CheckViewsRequest(caller=runner, names=views))
        for connection in {s.connection for s in report.sources if not isinstance(s, ViewSource)}:
            login = await self._catalog.ResolveLogin(
                catalog.ResolveLoginRequest(caller=runner, connection=connection)
            )
            used.login_ids.append(login.login_id)
        return used

    async def _acts_for(self, caller: Caller, run: Row[Any]) -> bool:
        """The run's principal, whoever may use it if it is a bot, and administrators."""
        if caller.principal_id == run.principal_id or is_admin(caller):
            return True
        try:
            bot = await self.bot(caller, run.run_order.principal)
        except (PermissionDenied, NotFound, FailedPrecondition):
            return False
        return bool(bot.principal_id == run.principal_id)
