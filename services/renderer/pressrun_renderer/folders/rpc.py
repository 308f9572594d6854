"""`FolderService`."""

from google.protobuf.empty_pb2 import Empty

from pressrun.api.common.v1.common_pb2 import Caller
from pressrun.api.renderer.v1 import folder_pb2 as pb
from pressrun.runtime.service import Runtime
from pressrun_renderer.folders import store
from pressrun_renderer.folders.editing import FolderEditor
from pressrun_renderer.settings import RendererSettings


class FolderService:
    def __init__(self, runtime: Runtime[RendererSettings]) -> None:
        self._database = runtime.database
        self._editor = FolderEditor(runtime)

    async def create_folder(self, request: pb.CreateFolderRequest, caller: Caller) -> pb.Folder:
        return await self._database.write(self._editor.create, caller, request.folder)

    async def get_folder(self, request: pb.GetFolderRequest, caller: Caller) -> pb.Folder:
        row = await self._database.read(store.get, caller.account_id, request.name)
        folder: pb.Folder = row.folder
        return folder

    async def list_folders(
        self, request: pb.ListFoldersRequest, caller: Caller
    ) -> pb.ListFoldersResponse:
        return await self._database.read(store.page, caller.account_id, request)

    async def update_folder(self, request: pb.UpdateFolderRequest, caller: Caller) -> pb.Folder:
        return await self._database.write(self._editor.change, caller, request)

    async def delete_folder(self, request: pb.DeleteFolderRequest, caller: Caller) -> Empty:
        await self._database.write(self._editor.remove, caller, request.name)
        return Empty()
