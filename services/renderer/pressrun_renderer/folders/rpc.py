"""`FolderService`."""

from google.protobuf.empty_pb2 import Empty
from sqlalchemy import Connection, delete, exists, insert, select, update

from pressrun.api.common.v1.common_pb2 import Caller
from pressrun.api.renderer.v1 import folder_pb2 as pb
from pressrun.runtime.errors import AlreadyExists, FailedPrecondition
from pressrun.runtime.ids import check_name, new_id
from pressrun.runtime.rpc.paging import fetch_page
from pressrun.runtime.rpc.updates import updated
from pressrun.runtime.service import Runtime
from pressrun_renderer.folders import store
from pressrun_renderer.runs.store import take_account_turn
from pressrun_renderer.settings import RendererSettings
from pressrun_renderer.tables import folders, outputs


class FolderService:
    def __init__(self, runtime: Runtime[RendererSettings]) -> None:
        self._runtime = runtime
        self._database = runtime.database

    async def create_folder(self, request: pb.CreateFolderRequest, caller: Caller) -> pb.Folder:
        def create(tx: Connection) -> pb.Folder:
            take_account_turn(tx, caller.account_id)
            if store.find(tx, caller.account_id, request.folder.name):
                raise AlreadyExists("FOLDER_EXISTS", f"Folder {request.folder.name} exists.")
            return self._create(tx, caller, request.folder, validate_only=False)

        return await self._database.write(create)

    async def get_folder(self, request: pb.GetFolderRequest, caller: Caller) -> pb.Folder:
        row = await self._database.read(store.get, caller.account_id, request.name)
        folder: pb.Folder = row.folder
        return folder

    async def list_folders(
        self, request: pb.ListFoldersRequest, caller: Caller
    ) -> pb.ListFoldersResponse:
        query = select(folders).filter_by(account_id=caller.account_id)
        page = await self._database.read(fetch_page, query, folders.c.name, request)
        return pb.ListFoldersResponse(
            folders=[row.folder for row in page.rows], next_page_token=page.next_token
        )

    async def update_folder(self, request: pb.UpdateFolderRequest, caller: Caller) -> pb.Folder:
        def change(tx: Connection) -> pb.Folder:
            take_account_turn(tx, caller.account_id)
            if request.allow_missing and not store.find(tx, caller.account_id, request.folder.name):
                return self._create(tx, caller, request.folder, request.validate_only)
            row = store.get(tx, caller.account_id, request.folder.name)
            store.check_member(caller, row.folder)
            folder: pb.Folder = _checked(updated(row.folder, request.folder, request.update_mask))
            if folder == row.folder:
                return folder
            folder.update_time.FromDatetime(self._runtime.clock())
            if not request.validate_only:
                tx.execute(update(folders).filter_by(id=row.id).values(folder=folder))
                self._runtime.audit(tx, caller, "folder.update", folder.name)
            return folder

        return await self._database.write(change)

    async def delete_folder(self, request: pb.DeleteFolderRequest, caller: Caller) -> Empty:
        def remove(tx: Connection) -> None:
            take_account_turn(tx, caller.account_id)
            row = store.get(tx, caller.account_id, request.name)
            store.check_member(caller, row.folder)
            if tx.scalar(select(exists().where(outputs.c.folder_id == row.id))):
                raise FailedPrecondition(
                    "FOLDER_NOT_EMPTY",
                    f"Folder {row.name} holds outputs. Delete their runs, or let them expire.",
                )
            tx.execute(delete(folders).filter_by(id=row.id))
            self._runtime.audit(tx, caller, "folder.delete", row.name)

        await self._database.write(remove)
        return Empty()

    def _create(
        self, tx: Connection, caller: Caller, given: pb.Folder, validate_only: bool
    ) -> pb.Folder:
        folder = _checked(updated(pb.Folder(), given))
        folder.create_time.FromDatetime(self._runtime.clock())
        folder.update_time.CopyFrom(folder.create_time)
        if not validate_only:
            row = {"account_id": caller.account_id, "name": folder.name, "folder": folder}
            tx.execute(insert(folders), {"id": new_id(), **row})
            self._runtime.audit(tx, caller, "folder.create", folder.name)
        return folder


def _checked(folder: pb.Folder) -> pb.Folder:
    check_name("folder", folder.name)
    for role in folder.roles:
        check_name("role", role)
    return folder
