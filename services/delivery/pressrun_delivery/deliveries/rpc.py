"""`DeliveryService`."""

from pressrun.api.common.v1.common_pb2 import Caller
from pressrun.api.delivery.v1 import delivery_pb2 as pb
from pressrun.runtime.permissions import require
from pressrun.runtime.state.database import Database
from pressrun_delivery.deliveries import history
from pressrun_delivery.deliveries.intake import Intake
from pressrun_delivery.deliveries.sending import TO_SEND


class DeliveryService:
    def __init__(self, database: Database, intake: Intake) -> None:
        self._database = database
        self._intake = intake

    async def get_delivery(self, request: pb.GetDeliveryRequest, caller: Caller) -> pb.Delivery:
        return await self._database.read(history.get, caller.account_id, request.id)

    async def list_deliveries(
        self, request: pb.ListDeliveriesRequest, caller: Caller
    ) -> pb.ListDeliveriesResponse:
        return await self._database.read(history.page, caller.account_id, request)

    async def resend_delivery(
        self, request: pb.ResendDeliveryRequest, caller: Caller
    ) -> pb.Delivery:
        require(caller, *TO_SEND)
        return await self._database.write(self._intake.resend, caller, request.id)
