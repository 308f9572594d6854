"""ConnectionService."""

from google.protobuf.empty_pb2 import Empty

from pressrun.api.catalog.v1 import connection_pb2 as pb
from pressrun.api.common.v1.common_pb2 import Caller
from pressrun_catalog.connections import store
from pressrun_catalog.connections.editing import ConnectionEditor
from pressrun_catalog.endpoint import Endpoint


class ConnectionService(Endpoint):
    async def create_connection(
        self, request: pb.CreateConnectionRequest, caller: Caller
    ) -> pb.Connection:
        return await self._write(self._editor.create, self._act(caller), request.connection)

    async def get_connection(
        self, request: pb.GetConnectionRequest, caller: Caller
    ) -> pb.Connection:
        return await self._read(store.get, caller.account_id, request.name)

    async def list_connections(
        self, request: pb.ListConnectionsRequest, caller: Caller
    ) -> pb.ListConnectionsResponse:
        return await self._read(store.list_page, caller.account_id, request)

    async def update_connection(
        self, request: pb.UpdateConnectionRequest, caller: Caller
    ) -> pb.Connection:
        return await self._write(self._editor.change, self._act(caller), request)

    async def delete_connection(self, request: pb.DeleteConnectionRequest, caller: Caller) -> Empty:
        await self._write(self._editor.remove, self._act(caller), request.name)
        return Empty()

    @property
    def _editor(self) -> ConnectionEditor:
        return ConnectionEditor(self._settings, self._runtime.cipher)
