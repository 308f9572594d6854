"""Each due time gets one run, or a recorded reason that it had none."""

import shlex
from datetime import timedelta

import pytest

from pressrun.api.scheduler.v1.occurrence_pb2 import Occurrence, OccurrenceRun
from pressrun.api.scheduler.v1.schedule_pb2 import Schedule
from pressrun_scheduler.tables import schedules
from tests.runs.support import refusal
from tests.scheduler.support import instant, march, texts, upcoming

HOURLY = "0 * * * *"
RAN = ""


async def outline(office, schedule):
    """Each due time, with the reason that it was skipped."""
    return [
        (instant(each.due_time), each.failure.reason if not each.runs else RAN)
        for each in await office.history(schedule)
    ]


async def run_times(office, schedule):
    return [instant(run.due_time) for run in await office.runs(schedule)]


async def test_due_time_starts_one_run_as_the_bot(idle):
    report = await idle.shop.report_from_amount()
    saved = await idle.save(report=report, parameters={"least": 20}, time_zone="Europe/London")

    await idle.reach(march(1, "03:59"))
    assert await idle.history(saved) == []
    await idle.reach(march(1, "04:00"))
    await idle.reach(march(1, "04:01"))

    (occurrence,), (run,) = await idle.history(saved), await idle.runs(saved)
    assert (occurrence.cause, occurrence.runs[0].id) == (Occurrence.CAUSE_TIMETABLE, run.id)
    assert (run.principal, run.time_zone) == (idle.bot.name, "Europe/London")
    assert (instant(run.due_time), texts(run)) == (march(1, "04:00"), {"least": "20"})
    assert upcoming(await idle.get(saved))[0] == march(2, "04:00")


async def test_single_date_fires_once_and_can_be_applied_again_afterwards(idle):
    saved = await idle.save(at="2027-03-02T06:00", time_zone="Europe/Paris")

    await idle.reach(march(2, "05:00"))
    await idle.reach(march(9, "05:00"))

    assert (await idle.apply(saved)).state == Schedule.STATE_ENDED
    assert await run_times(idle, saved) == [march(2, "05:00")]


async def test_period_is_of_the_due_time_in_local_days_however_late_it_fires(idle):
    moments = '<parameter name="from" type="DATETIME"/><parameter name="until" type="DATE"/>'
    saved = await idle.save(
        report=await idle.shop.report(before=moments),
        cron="0 23 * * sun",
        time_zone="America/New_York",
        period=Schedule.PERIOD_PREVIOUS_WEEK,
        parameters={"until": "2020-01-01"},
    )

    await idle.reach(march(2, "12:00"))

    (run,) = await idle.runs(saved)
    assert texts(run) == {"from": "2027-02-15T00:00:00-05:00", "until": "2027-02-22"}


async def test_new_timetable_counts_from_now(idle):
    saved = await idle.save(overlap=True)
    await idle.reach(march(1, "04:00"))
    await idle.reach(march(1, "11:00"))

    changed = await idle.change(saved, cron="20 4 * * *")
    await idle.reach(march(1, "23:00"))

    assert upcoming(changed)[0] == march(2, "04:20")
    assert await run_times(idle, saved) == [march(1, "04:00")]


async def test_change_just_after_a_due_time_leaves_that_occurrence_as_it_was_defined(idle):
    saved = await idle.save(report=await idle.shop.report_from_amount(), parameters={"least": 1})

    idle.stack.clock.set(march(1, "04:00"))
    await idle.change(saved, cron="0 9 * * *", parameters={"least": {"values": ["2"]}})

    assert [texts(run) for run in await idle.runs(saved)] == [{"least": "1"}]


async def test_pause_skips_its_due_times_and_makes_up_for_none(idle):
    await idle.reach(march(1, "10:05"))
    saved = await idle.save(cron=HOURLY)
    await idle.reach(march(1, "10:10"))

    assert (await idle.pause(saved)).state == Schedule.STATE_PAUSED
    await idle.reach(march(1, "12:10"))
    assert (await idle.change(saved, overlap=True)).state == Schedule.STATE_PAUSED
    await idle.reach(march(1, "14:10"))
    assert upcoming(await idle.resume(saved))[0] == march(1, "15:00")
    await idle.reach(march(1, "15:00"))

    skips = [(march(1, f"{hour}:00"), "SCHEDULE_PAUSED") for hour in range(11, 15)]
    assert await outline(idle, saved) == [*skips, (march(1, "15:00"), RAN)]


async def test_downtime_yields_one_run_for_the_newest_overdue_time(idle):
    await idle.reach(march(1, "10:10"))
    saved = await idle.save(cron=HOURLY)

    await idle.reach(march(1, "14:10"))

    skips = [(march(1, f"{hour}:00"), "OCCURRENCE_MISSED") for hour in range(11, 14)]
    assert await outline(idle, saved) == [*skips, (march(1, "14:00"), RAN)]
    assert await run_times(idle, saved) == [march(1, "14:00")]


async def test_long_outage_lists_only_its_first_skips(idle):
    saved = await idle.save(cron="* * * * *")

    await idle.reach(march(30, "12:00"))

    *skips, caught_up = await idle.history(saved)
    assert (len(skips), instant(caught_up.due_time)) == (5, march(30, "12:00"))
    assert "up to 2027-03-30T11:59:00Z" in skips[-1].failure.message


@pytest.mark.parametrize(("overlap", "second"), [(False, "SCHEDULE_BUSY"), (True, RAN)])
async def test_busy_schedule_skips_unless_overlap_is_on(idle, overlap, second):
    saved = await idle.save(cron=HOURLY, overlap=overlap)
    await idle.reach(march(1, "04:00"))
    await idle.reach(march(1, "05:00"))

    await idle.cancel_runs()
    await idle.ended((await idle.history(saved))[0])
    await idle.reach(march(1, "06:00"))

    assert [reason for _, reason in await outline(idle, saved)] == [RAN, second, RAN]


@pytest.mark.parametrize("damage", [b"\xff\xff", b""])
async def test_broken_schedule_shows_its_error_and_stops_no_other(idle, damage):
    first, broken, last = [await idle.save() for _ in range(3)]
    spoil = schedules.update().where(schedules.c.name == broken.name).values(plan=damage)
    await idle.stack.host.runtimes["scheduler"].database.write(lambda tx: tx.execute(spoil).close())

    await idle.reach(march(1, "04:00"))

    shown = {each.name: each for each in await idle.list()}[broken.name]
    assert (shown.state, shown.error.reason) == (Schedule.STATE_BROKEN, "SCHEDULE_DAMAGED")
    assert [len(await idle.runs(each)) for each in (first, broken, last)] == [1, 0, 1]

    assert (await idle.apply(broken)).state == Schedule.STATE_ACTIVE
    await idle.reach(march(1, "04:01"))
    assert await run_times(idle, broken) == [march(1, "04:00")]


async def test_bot_and_report_are_checked_afresh_for_each_run_of_a_burst(idle):
    bots = [await idle.account.bot() for _ in range(3)]
    told = {"on_failure": [await idle.recipient()]}
    demoted, disabled, deleted = [await idle.save(run_as=bot.name, **told) for bot in bots]
    archived, sound = await idle.save(report=await idle.shop.report(), **told), await idle.save()
    await idle.account.set_roles(bots[0].name, ["viewer"])
    await idle.account.disable(bots[1].name)
    await idle.account.delete_principal(bots[2].name)
    await idle.account.archive(archived.report)

    await idle.reach(march(1, "04:00"))

    for schedule, reason in (
        (demoted, "PERMISSION_MISSING"),
        (disabled, "PRINCIPAL_DISABLED"),
        (deleted, "PRINCIPAL_NOT_FOUND"),
        (archived, "REPORT_ARCHIVED"),
    ):
        ended = await idle.ended((await idle.history(schedule))[0])
        assert (ended.state, ended.failure.reason) == (Occurrence.STATE_FAILED, reason)
        assert ended.runs[0].state == OccurrenceRun.STATE_REFUSED
        assert (await idle.get(schedule)).error.reason == reason
        assert await idle.runs(schedule) == []
        (message,) = await idle.messages(schedule)
        assert message["data"]["failure"]["reason"] == reason
    assert len(await idle.runs(sound)) == 1

    await idle.account.set_roles(bots[0].name, ["analyst"])
    await idle.reach(march(2, "04:00"))
    assert await run_times(idle, demoted) == [march(2, "04:00")]


async def test_missed_periods_are_announced_with_a_backfill_that_makes_up_for_them(idle):
    saved = await idle.save_daily_period(on_failure=[await idle.recipient()])

    await idle.reach(march(9, "05:00"))

    (message,) = await idle.messages(saved)
    advice, _, command = message["data"]["failure"]["message"].partition("run: ")
    assert message["type"] == "occurrence.skipped"
    assert "2027-02-28 to 2027-03-07 unreported" in advice
    *words, _, start, _, end = shlex.split(command)
    assert words == ["pressrun", "schedules", "backfill", saved.name]
    await idle.backfill(saved, start, end)
    days = sorted(texts(run)["until"] for run in await idle.runs(saved))
    assert days == [f"2027-03-{day:02}" for day in range(1, 10)]


async def test_busy_and_paused_skips_are_announced_only_if_a_period_goes_unreported(idle):
    on_failure = [await idle.recipient()]
    busy, paused = [await idle.save_daily_period(on_failure=on_failure) for _ in range(2)]
    hourly = await idle.save_daily_period(cron=HOURLY, on_failure=on_failure)
    no_period = await idle.save(on_failure=on_failure)
    await idle.reach(march(1, "04:00"))
    await idle.pause(paused)

    await idle.reach(march(2, "04:00"))
    await idle.resume(paused)

    for schedule, announced in ((busy, 1), (paused, 1), (hourly, 0), (no_period, 0)):
        assert (await idle.history(schedule))[-1].state == Occurrence.STATE_SKIPPED
        assert len(await idle.deliveries(schedule)) == announced


async def test_trigger_runs_a_paused_schedule_now_and_once_for_each_key(idle):
    saved = await idle.save_daily_period()
    await idle.pause(saved)
    # Neither a caller's run nor a backfill shares a trigger's keys.
    await idle.shop.runs.start(idle.report, request_key="key")
    await idle.backfill(saved, "2027-02-28", request_key="key")

    first, again, other = [await idle.trigger(saved, key) for key in ("key", "key", "")]

    assert first.id == again.id != other.id
    assert (first.cause, first.period_from) == (Occurrence.CAUSE_TRIGGER, "2027-02-28")
    assert len(await idle.runs(saved)) == 3


async def test_backfill_is_one_batch_and_does_not_keep_the_schedule_busy(idle):
    saved = await idle.save_daily_period()

    reply = await idle.backfill(saved, "2027-02-25", "2027-02-28T04:00", request_key="key")
    again = await idle.backfill(saved, "2027-02-25", "2027-02-28T04:00", request_key="key")
    await idle.reach(march(1, "04:00"))

    *filled, timed = await idle.runs(saved)
    assert again.batch_id == reply.batch_id
    assert [(run.batch_id, texts(run)["from"]) for run in filled] == [
        (reply.batch_id, f"2027-02-{day}") for day in (24, 25, 26)
    ]
    assert (timed.batch_id, texts(timed)["from"]) == ("", "2027-02-28")


async def test_backfill_refuses_a_range_that_it_cannot_serve(idle):
    saved = await idle.save_daily_period()
    await idle.backfill(saved, "2027-02-28", request_key="key")

    for call, cause in (
        (idle.backfill(saved, "2027-02-27", request_key="key"), "Choose a new key"),
        (idle.backfill(saved, "1990-01-01"), "PRESSRUN_MAX_BACKFILL_OCCURRENCES"),
        (idle.backfill(saved, "2027-03-01", "2027-04-01"), "no past occurrence"),
        (idle.backfill(saved, "yesterday"), "The range's start"),
    ):
        assert cause in (await refusal(call)).message
    assert len(await idle.history(saved)) == 1


async def test_history_expires_once_it_has_ended(idle):
    saved = await idle.save(cron=HOURLY)
    await idle.reach(march(1, "05:00"))
    await idle.pause(saved)

    idle.stack.clock.set(march(1, "05:00") + timedelta(days=399))
    await idle.stack.step("scheduler", "expire")
    assert len(await idle.history(saved)) == 2
    idle.stack.clock.advance(days=2)
    await idle.stack.step("scheduler", "expire")

    assert await outline(idle, saved) == [(march(1, "05:00"), RAN)]


async def test_deleting_stops_a_schedule_and_keeps_its_runs(idle):
    saved = await idle.save(overlap=True)
    await idle.reach(march(1, "04:00"))

    await idle.delete(saved)
    await idle.reach(march(2, "04:00"))

    assert await run_times(idle, saved) == [march(1, "04:00")]
    assert await idle.history(await idle.create(saved)) == []
