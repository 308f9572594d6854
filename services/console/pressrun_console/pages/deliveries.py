"""Deliveries, with their attempts."""

from starlette.responses import Response

from pressrun.api.delivery.v1 import delivery_pb2 as pb
from pressrun_console.routes import get, post
from pressrun_console.visit import Visit


async def delivery_list(visit: Visit) -> Response:
    request = pb.ListDeliveriesRequest(
        run_id=visit.query.get("run", ""),
        schedule=visit.query.get("schedule", ""),
        page_size=visit.page_size,
        page_token=visit.after,
    )
    return visit.page("deliveries.html", listed=await visit.api.deliveries.ListDeliveries(request))


async def delivery_page(visit: Visit) -> Response:
    delivery = await visit.api.deliveries.GetDelivery(pb.GetDeliveryRequest(id=visit.path["id"]))
    return visit.page("delivery.html", delivery=delivery)


async def resend(visit: Visit) -> Response:
    sent = await visit.api.deliveries.ResendDelivery(pb.ResendDeliveryRequest(id=visit.path["id"]))
    return visit.go(visit.back, f"Sending to {sent.recipient} again.")


ROUTES = (
    get("/deliveries", delivery_list),
    get("/deliveries/{id}", delivery_page),
    post("/deliveries/{id}/resend", resend),
)
