"""The views and folders that are shared with a role. Other services keep them."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from pressrun.api.common.v1.common_pb2 import Caller
from pressrun.api.refresher.v1.view_pb2 import ListViewsRequest
from pressrun.api.refresher.v1.view_pb2_grpc import ViewServiceStub
from pressrun.api.renderer.v1.folder_pb2 import ListFoldersRequest
from pressrun.api.renderer.v1.folder_pb2_grpc import FolderServiceStub
from pressrun.runtime.rpc.paging import MAX_PAGE_SIZE
from pressrun.runtime.rpc.transport import acting_as
from pressrun.runtime.service import Runtime
from pressrun_catalog.settings import CatalogSettings


async def shared_with(runtime: Runtime[CatalogSettings], admin: Caller, role: str) -> list[str]:
    channel = runtime.peers.channel
    uses = []
    async for page in _pages(ViewServiceStub(channel).ListViews, ListViewsRequest, admin):
        uses += [f"view {view.name}" for view in page.views if role in view.readers]
    async for page in _pages(FolderServiceStub(channel).ListFolders, ListFoldersRequest, admin):
        uses += [f"folder {folder.name}" for folder in page.folders if role in folder.roles]
    return uses


async def _pages(
    method: Callable[..., Awaitable[Any]], request: Callable[..., object], caller: Caller
) -> AsyncIterator[Any]:
    token = ""
    while True:
        asked = request(page_size=MAX_PAGE_SIZE, page_token=token)
        page = await method(asked, metadata=acting_as(caller))
        yield page
        if not (token := page.next_page_token):
            return
