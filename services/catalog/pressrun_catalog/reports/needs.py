"""What a report names that an account lacks."""

from collections.abc import Awaitable, Callable, Iterable

from pressrun.api.catalog.v1.report_pb2 import ImportReportResponse
from pressrun.api.common.v1.common_pb2 import Caller
from pressrun.api.refresher.v1.view_pb2 import GetViewRequest
from pressrun.api.refresher.v1.view_pb2_grpc import ViewServiceStub
from pressrun.api.renderer.v1.folder_pb2 import GetFolderRequest
from pressrun.api.renderer.v1.folder_pb2_grpc import FolderServiceStub
from pressrun.definition.model import Report, ViewSource
from pressrun.runtime.errors import NotFound, PermissionDenied
from pressrun.runtime.rpc.transport import acting_as
from pressrun.runtime.service import Runtime
from pressrun_catalog.connections import store
from pressrun_catalog.settings import CatalogSettings


async def unmet_needs(
    runtime: Runtime[CatalogSettings], caller: Caller, definition: Report
) -> ImportReportResponse:
    """What the caller may not see counts as missing: it cannot run the report without it either."""
    view_service = ViewServiceStub(runtime.peers.channel)
    folder_service = FolderServiceStub(runtime.peers.channel)
    as_caller = acting_as(caller)
    sources = definition.sources
    return ImportReportResponse(
        missing_connections=await _absent(
            (source.connection for source in sources if not isinstance(source, ViewSource)),
            lambda name: runtime.database.read(store.get, caller.account_id, name),
        ),
        missing_views=await _absent(
            (source.view for source in sources if isinstance(source, ViewSource)),
            lambda name: view_service.GetView(GetViewRequest(name=name), metadata=as_caller),
        ),
        missing_folders=await _absent(
            (output.folder for output in definition.outputs if output.folder),
            lambda name: folder_service.GetFolder(GetFolderRequest(name=name), metadata=as_caller),
        ),
    )


async def _absent(names: Iterable[str], get: Callable[[str], Awaitable[object]]) -> list[str]:
    absent = []
    for name in sorted(set(names)):
        try:
            await get(name)
        except (NotFound, PermissionDenied):
            absent.append(name)
    return absent
