"""Notices as the scheduler and the refresher really send them."""

import pytest

from pressrun.api.delivery.v1.delivery_pb2 import Delivery
from pressrun.api.events.v1.events_pb2 import DeliveryEnded
from pressrun.api.refresher.v1.refresh_pb2 import RefreshViewsRequest
from pressrun.api.refresher.v1.refresh_pb2_grpc import RefreshServiceStub
from pressrun.api.refresher.v1.view_pb2 import CreateViewRequest, View
from pressrun.api.refresher.v1.view_pb2_grpc import ViewServiceStub
from pressrun.api.scheduler.v1.schedule_pb2 import Schedule
from tests.delivery.office import PUBLIC_URL, SETTINGS, Office
from tests.runs.support import ORDERS, Shop
from tests.scheduler.support import Schedules
from tests.support.catalog import fresh_name
from tests.support.stack import eventually, running_stack


@pytest.fixture(scope="module")
async def stack(tmp_path_factory):
    async with running_stack(tmp_path_factory.mktemp("whole"), **SETTINGS) as stack:
        yield stack


@pytest.fixture
async def shop(stack):
    return await Shop.open(stack)


async def trigger(shop, report, **fields):
    schedules, bot = Schedules(shop.account.channel), await shop.account.bot()
    schedule = Schedule(
        name=fresh_name("schedule"), report=report, at="2099-01-01T06:00", run_as=bot.name, **fields
    )
    await schedules.trigger(await schedules.create(schedule))
    return schedule


async def test_retries_and_a_resend_run_nothing_again(shop, receiver):
    office = Office(shop.account)
    hooks = [receiver.hook(), receiver.hook(503, 503), receiver.hook(404)]
    report = await shop.report()
    await trigger(shop, report, recipients=[await office.webhook(hook) for hook in hooks])
    ended = [await office.ended((await hook.received())[0].id) for hook in hooks]
    assert [delivery.attempt_count for delivery in ended] == [1, 3, 1]
    (run,) = await shop.runs.list(report=report)

    shop.execute("drop table orders")
    await office.resend(ended[2].id)
    assert (await office.ended(ended[2].id)).state == Delivery.STATE_ACCEPTED
    assert await shop.runs.list(report=report) == [run]
    link = {"id": run.id, "url": f"{PUBLIC_URL}/runs/{run.id}"}
    told = [request.verified()["data"]["runs"] for hook in hooks for request in hook.requests]
    assert told == [[link]] * 6


async def failed_deliveries_become(shop, schedule, count):
    async def is_counted():
        (occurrence,) = await Schedules(shop.account.channel).history(schedule)
        return occurrence.failed_delivery_count == count and occurrence

    return await eventually(is_counted)


async def test_failed_deliveries_are_announced_once_and_counted_until_resent(shop, receiver):
    office, operator = Office(shop.account), receiver.hook()
    # A message to `on_failure` that fails is counted too, and sets off no other.
    on_failure = [await office.webhook(operator), await office.webhook(receiver.hook(404))]
    recipients = [await office.webhook(receiver.hook(status)) for status in (410, 410, 200)]
    schedule = await trigger(
        shop, await shop.report(), recipients=recipients, on_failure=on_failure
    )

    occurrence = await failed_deliveries_become(shop, schedule, 3)
    assert occurrence.state == occurrence.STATE_SUCCEEDED
    body = (await operator.received())[0].verified()
    assert (body["type"], body["data"]["subject"]) == (
        "delivery.failed",
        "Orders could not be delivered",
    )
    (named,) = [each for each in await office.listed() if each.id in body["data"]["text"]]
    assert f"to {named.recipient} failed" in body["data"]["text"]
    assert "410 Gone" in body["data"]["text"]

    await office.resend(named.id)
    await failed_deliveries_become(shop, schedule, 2)
    late = DeliveryEnded(
        occurrence_id=occurrence.id, delivery_id=named.id, attempt_count=1, failure=named.failure
    )
    await office.stack.host.services["scheduler"].events[DeliveryEnded](late)
    await failed_deliveries_become(shop, schedule, 2)
    assert len(await office.listed(schedule=schedule.name)) == 5


@pytest.mark.parametrize(
    "step",
    [
        '<transform dataset="orders">error(input.customer)</transform>',
        '<query name="numbers">select cast(customer as integer) from orders</query>'
        '<csv name="numbers" dataset="numbers"/>',
    ],
    ids=["script", "query"],
)
async def test_a_value_in_a_runs_error_stays_behind_the_sign_in(shop, receiver, step):
    hook = receiver.hook()
    shop.execute("alter table orders add column customer text default 'Ann Smith'")
    then = f'{step}<csv name="orders" dataset="orders"/>'
    report = await shop.report(sql="select customer from orders", then=then)
    await trigger(shop, report, on_failure=[await Office(shop.account).webhook(hook)])

    (request,) = await hook.received()
    (run,) = await shop.runs.list(report=report)
    assert "Ann Smith" in run.failure.message
    assert b"Ann Smith" not in request.body
    assert request.verified()["data"]["failure"]["reason"] == run.failure.reason


async def test_a_views_recipients_hear_of_a_failed_refresh(shop, receiver):
    hook, channel = receiver.hook(), shop.account.channel
    recipient = await Office(shop.account).webhook(hook)
    view = View(name="orders", connection=shop.connection, sql=ORDERS, on_failure=[recipient])
    await ViewServiceStub(channel).CreateView(CreateViewRequest(view=view))
    shop.execute("drop table orders")
    await RefreshServiceStub(channel).RefreshViews(RefreshViewsRequest(names=["orders"], full=True))

    body = (await hook.received())[0].verified()
    assert (body["type"], body["data"]["view"]) == ("refresh.failed", "orders")
    assert body["data"]["failure"]["reason"]
