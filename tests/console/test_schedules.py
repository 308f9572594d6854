from pressrun.api.delivery.v1.recipient_pb2 import CreateRecipientRequest
from pressrun.api.delivery.v1.recipient_pb2_grpc import RecipientServiceStub
from pressrun.api.scheduler.v1.schedule_pb2 import CreateScheduleRequest, Schedule
from pressrun.api.scheduler.v1.schedule_pb2_grpc import ScheduleServiceStub
from tests.console.support import sales_report
from tests.support.catalog import fresh_name
from tests.support.receivers import HttpReceiver
from tests.support.stack import eventually


async def new_schedule(shop, **more):
    name = fresh_name("yearly")
    await shop.report(sales_report(name))
    schedule = Schedule(
        name=name,
        report=name,
        cron="0 6 1 7 *",
        time_zone="Europe/London",
        run_as=(await shop.bot()).name,
        parameters={"least": {"values": ["1"]}},
        **more,
    )
    await ScheduleServiceStub(shop.channel).CreateSchedule(CreateScheduleRequest(schedule=schedule))
    return name


async def test_a_schedule_shows_its_next_times_in_its_zone_and_is_paused(shop, admin):
    name = await new_schedule(shop)
    page = await admin.open((await admin.open("/schedules")).link(name))
    assert [time[-9:] for time in page.texts("//li//time")] == ["06:00 BST"] * 5

    paused = await admin.press(page, "Pause")
    assert (paused.texts("//h1/span"), paused.texts("//li//time")) == (["Paused"], [])
    assert (await admin.press(paused, "Resume")).texts("//h1/span") == ["Active"]


async def test_a_notifications_link_lands_on_its_run_with_its_deliveries(shop, admin, visit):
    with HttpReceiver() as receiver:
        hook = receiver.hook(410)
        recipient = {"name": "finance", "webhook": {"url": hook.url, "secret": hook.secret}}
        await RecipientServiceStub(shop.channel).CreateRecipient(
            CreateRecipientRequest(recipient=recipient)
        )
        page = await admin.open(f"/schedules/{await new_schedule(shop, recipients=['finance'])}")
        for _ in range(2):
            await admin.press(page, "Run and notify now")
        link = (await hook.received(1))[0].verified()["data"]["runs"][0]["url"]

        reader = await visit()
        landed = await reader.sign_in(shop.token, at=(await reader.open(link)).link("Token"))
        assert str(landed.reply.url) == link
        failed = await reader.settled(landed.link("finance"))
        assert (failed.texts("//h1/span"), "410" in failed.text) == (["Failed"], True)

        async def history_tells():
            return "1 notification could not be delivered" in (await admin.open(page.path)).text

        await eventually(history_tells)
        await reader.press(await reader.open(link), "Resend")
        resent = await reader.settled(failed.path)
    assert resent.texts("//li/span") == ["Failed", "Accepted"]
    assert "2 attempts" in (await admin.open(page.link("Deliveries"))).text

    history = await admin.settled(page.path)
    assert history.texts("//*[@id='history']//li/span") == ["Succeeded"]
    assert link.endswith(history.link("Run"))
