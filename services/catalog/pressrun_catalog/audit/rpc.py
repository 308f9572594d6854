"""AuditService, and the handler of other services' lines."""

from pressrun.api.catalog.v1.audit_pb2 import ListAuditEntriesRequest, ListAuditEntriesResponse
from pressrun.api.common.v1.common_pb2 import Caller
from pressrun.api.events.v1.events_pb2 import Audited
from pressrun_catalog.audit import log
from pressrun_catalog.endpoint import Endpoint


class AuditService(Endpoint):
    async def list_audit_entries(
        self, request: ListAuditEntriesRequest, caller: Caller
    ) -> ListAuditEntriesResponse:
        return await self._read(log.search, caller.account_id, request)

    async def on_audited(self, event: Audited) -> None:
        await self._write(log.record_event, event)
