"""Several schedulers on one database, and events that come more than once."""

import asyncio
import itertools
from contextlib import AsyncExitStack

import pytest
from sqlalchemy import select

from pressrun.api.events.v1.events_pb2 import RunFinished, ScheduleDue
from pressrun.api.scheduler.v1.occurrence_pb2 import Occurrence
from pressrun.runtime.clock import to_timestamp
from pressrun.runtime.host import hosting
from pressrun.runtime.ids import new_id
from pressrun.runtime.rpc.peers import Peers
from pressrun_renderer.tables import answered_runs
from pressrun_scheduler.occurrences.firing import FIRE
from pressrun_scheduler.service import SERVICE
from pressrun_scheduler.tables import occurrences
from tests.scheduler.support import SETTINGS, Office, Schedules, instant, march
from tests.support.stack import eventually, running_stack

SERVICES = ("catalog", "scheduler", "renderer")


@pytest.fixture
async def replicas(tmp_path, state_settings):
    """An office, and three schedulers: a client of each, and each one's host."""
    settings = {**SETTINGS, **state_settings}
    async with AsyncExitStack() as exits:
        stack = await exits.enter_async_context(running_stack(tmp_path, SERVICES, [], **settings))
        office = await Office.open(stack)
        clients, hosts = [office], [stack.host]
        for _ in range(2):
            replica = hosting([SERVICE], "127.0.0.1:0", stack.settings, stack.clock)
            host = await exits.enter_async_context(replica)
            peers = Peers({"scheduler": host.address}, stack.admin_token, 30)
            exits.push_async_callback(peers.close)
            clients.append(Schedules(peers.channel))
            hosts.append(host)
        yield office, clients, hosts


async def test_each_occurrence_starts_once_while_schedules_are_saved_across_their_due_time(
    replicas,
):
    office, clients, hosts = replicas
    saved = [await office.save(cron="0 * * * *", overlap=True) for _ in range(5)]
    due_times = [march(1, f"0{hour}:00") for hour in (4, 5, 6)]
    crons = itertools.cycle(["0 * * * *", "0 0-23 * * *", "0 1-9 * * *"])
    database = office.stack.host.runtimes["scheduler"].database

    async def keep_saving(client, schedule):
        for _ in range(2):
            await client.change(schedule, cron=next(crons))

    async def all_have(count):
        recorded = await database.read(lambda tx: tx.execute(select(occurrences.c.id)).all())
        return len(recorded) >= count * len(saved)

    for count, due_time in enumerate(due_times, 1):
        saving = [asyncio.create_task(keep_saving(c, s)) for c in clients for s in saved[:2]]
        await asyncio.sleep(0.05 * count)
        office.stack.clock.set(due_time)
        for host in hosts:
            host.runtimes["scheduler"].database.signals.fire(FIRE)
        await asyncio.gather(*saving)
        await eventually(lambda count=count: all_have(count))

    for schedule in saved:
        assert [instant(each.due_time) for each in await office.history(schedule)] == due_times
        assert [instant(run.due_time) for run in await office.runs(schedule)] == due_times


async def test_racing_triggers_with_one_key_start_one_run(replicas):
    office, clients, _ = replicas
    saved = await office.save()

    started = await asyncio.gather(*(client.trigger(saved, "key") for client in clients * 4))

    assert len({occurrence.id for occurrence in started}) == 1
    assert len(await office.runs(saved)) == 1


def schedule_due(office, schedule, **fields):
    return ScheduleDue(
        **{
            "account_id": office.account.id,
            "principal_id": office.bot.id,
            "occurrence_id": new_id(),
            "run_id": new_id(),
            "schedule": schedule.name,
            "report": schedule.report,
            "due_time": to_timestamp(march(1, "04:00")),
            **fields,
        }
    )


async def test_repeated_event_starts_no_second_run_and_revives_no_refused_one(idle):
    saved, late_bot = await idle.save(), await idle.account.bot(roles=["viewer"])
    handle = idle.stack.host.services["renderer"].events[ScheduleDue]
    events = [schedule_due(idle, saved), schedule_due(idle, saved, principal_id=late_bot.id)]

    await asyncio.gather(*map(handle, events * 3))
    await idle.account.set_roles(late_bot.name, ["analyst"])
    await asyncio.gather(*map(handle, events))

    assert [run.id for run in await idle.runs(saved)] == [events[0].run_id]


async def test_old_answers_are_forgotten_and_a_later_copy_still_starts_no_second_run(idle):
    saved = await idle.save(at="2099-01-01T06:00")
    handle = idle.stack.host.services["renderer"].events[ScheduleDue]
    old, recent = schedule_due(idle, saved), schedule_due(idle, saved)
    for event in (old, recent):
        await handle(event)
        idle.stack.clock.advance(days=16)

    await idle.stack.step("renderer", "forget")

    database = idle.stack.host.runtimes["renderer"].database
    kept = await database.read(lambda tx: tx.scalars(answered_runs.select()).all())
    assert kept == [recent.run_id]
    await handle(old)
    assert [run.id for run in await idle.runs(saved)] == [old.run_id, recent.run_id]


async def test_each_run_of_a_burst_is_audited_under_its_own_bot(idle):
    saved, bots = await idle.save(), [idle.bot, await idle.account.bot()]
    handle = idle.stack.host.services["renderer"].events[ScheduleDue]
    events = [schedule_due(idle, saved, principal_id=bot.id) for bot in bots * 3]

    await asyncio.gather(*map(handle, events))

    await idle.taken("renderer", "catalog")
    entries = [entry for bot in bots for entry in await idle.account.audit(principal=bot.name)]
    assert sorted((entry.principal_id, entry.resource) for entry in entries) == sorted(
        (event.principal_id, f"{saved.report}/{event.run_id}") for event in events
    )


async def test_event_that_cannot_be_stored_fails_alone(idle):
    saved, key = await idle.save(), new_id()
    handle = idle.stack.host.services["renderer"].events[ScheduleDue]
    keys = [key, "", key, ""]

    outcomes = await asyncio.gather(
        *(handle(schedule_due(idle, saved, request_key=each)) for each in keys),
        return_exceptions=True,
    )

    assert [outcome is None for outcome in outcomes] == [True, True, False, True]
    assert len(await idle.runs(saved)) == 3


async def test_repeated_and_late_outcomes_change_nothing(idle):
    saved = await idle.save(
        recipients=[await idle.recipient()], on_failure=[await idle.recipient()]
    )
    occurrence = await idle.trigger(saved)
    handle = idle.stack.host.services["scheduler"].events[RunFinished]
    run = {"occurrence_id": occurrence.id, "run_id": occurrence.runs[0].id}
    failed = RunFinished(**run, attempt=1, failure={"code": "INTERNAL", "message": "No."})
    succeeded = RunFinished(**run, attempt=2)

    for event in (failed, failed, succeeded, failed, succeeded):
        await handle(event)

    ended = await idle.ended(occurrence)
    assert (ended.state, ended.failed_count) == (Occurrence.STATE_SUCCEEDED, 0)
    types = sorted(each.type for each in await idle.deliveries(saved))
    assert types == ["run.failed", "run.succeeded"]
