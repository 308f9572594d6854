"""Notices as the scheduler and the refresher really send them."""

import pytest

from pressrun.api.delivery.v1.delivery_pb2 import Delivery
from pressrun.api.refresher.v1.refresh_pb2 import RefreshViewsRequest
from pressrun.api.refresher.v1.refresh_pb2_grpc import RefreshServiceStub
from pressrun.api.refresher.v1.view_pb2 import CreateViewRequest, View
from pressrun.api.refresher.v1.view_pb2_grpc import ViewServiceStub
from pressrun.api.scheduler.v1.schedule_pb2 import Schedule
from tests.delivery.office import PUBLIC_URL, SETTINGS, Office
from tests.runs.support import ORDERS, Shop
from tests.scheduler.support import Schedules
from tests.support.catalog import fresh_name
from tests.support.stack import running_stack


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
