"""An occurrence whose way leads through a service that is down."""

from contextlib import asynccontextmanager

from pressrun.api.refresher.v1.view_pb2 import CreateViewRequest, View
from pressrun.api.refresher.v1.view_pb2_grpc import ViewServiceStub
from pressrun.api.scheduler.v1.occurrence_pb2 import Occurrence
from pressrun.runtime.host import hosting
from pressrun.runtime.rpc.peers import Peers
from pressrun_refresher.service import SERVICE
from pressrun_scheduler.tables import occurrences
from tests.scheduler.support import SETTINGS, Office
from tests.support.servers import free_port
from tests.support.stack import eventually, running_stack


@asynccontextmanager
async def refresher(stack):
    address = stack.settings["refresher_address"]
    async with hosting([SERVICE], address, stack.settings, stack.clock):
        peers = Peers({"refresher": address}, stack.admin_token, 30)
        yield ViewServiceStub(peers.channel)
        await peers.close()


async def waiting_to_try_again(stack, occurrence):
    """Until a read has failed, and has put the next one off."""
    put_off = occurrences.select().where(
        occurrences.c.id == occurrence.id,
        occurrences.c.claim_token.is_(None),
        occurrences.c.lease_end_time > occurrences.c.listing_time,
    )
    database = stack.host.runtimes["scheduler"].database
    await eventually(lambda: database.read(lambda tx: tx.execute(put_off).all()), 60)


async def test_for_each_waits_for_the_refresher_and_says_so_if_it_stays_away(tmp_path, receiver):
    services = ("catalog", "scheduler", "renderer", "delivery")
    settings = {**SETTINGS, "refresher_address": f"127.0.0.1:{free_port()}"}
    async with running_stack(tmp_path, services, ["renderer"], **settings) as stack:
        office = await Office.open(stack, receiver)
        rows = {"sql": "select id from orders", "readers": ["analyst"]}
        async with refresher(stack) as views:
            view = View(name="ids", connection=office.shop.connection, **rows)
            await views.CreateView(CreateViewRequest(view=view))
            saved = await office.save(
                at="2099-01-01T06:00",
                report=await office.shop.report(before='<parameter name="id" type="INTEGER"/>'),
                for_each={"view": "ids"},
                on_failure=[await office.recipient()],
            )

        given_up = await office.trigger(saved)
        await waiting_to_try_again(stack, given_up)
        stack.clock.advance(minutes=40)
        failure = (await office.ended(given_up)).failure
        assert failure.reason == "FOR_EACH_TOO_SLOW"
        assert settings["refresher_address"] in failure.message
        (message,) = await office.messages(saved)
        assert failure.message in message["data"]["text"]

        served = await office.trigger(saved)
        await waiting_to_try_again(stack, served)
        async with refresher(stack), stack.worker("refresher"):
            ended = await office.ended(served)
        assert (ended.state, len(await office.runs(saved))) == (Occurrence.STATE_SUCCEEDED, 3)
