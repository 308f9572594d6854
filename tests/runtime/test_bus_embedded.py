"""What is particular to the queue file: other processes, locks and damage."""

import asyncio
import os
import sqlite3
import sys
from contextlib import closing

import pytest

from pressrun.runtime.bus.interface import Outgoing
from pressrun.runtime.bus.opening import open_bus
from pressrun.runtime.errors import Unavailable
from pressrun.runtime.settings import Settings

FOR_EVER = 600

ECHO = """
import asyncio, os
from pressrun.runtime.bus.interface import Outgoing
from pressrun.runtime.bus.opening import open_bus
from pressrun.runtime.settings import Settings

async def main():
    bus = await open_bus(Settings.load())
    questions = bus.consumer("questions", 1)
    while messages := await questions.fetch(1, 30):
        if messages[0].data == b"crash":
            os._exit(1)
        await messages[0].ack()
        await bus.publish([Outgoing("answers", messages[0].data)])

asyncio.run(main())
"""


@pytest.fixture
async def bus(tmp_path, monkeypatch):
    # With no poll to fall back on, only a ring or a due time wakes a consumer.
    monkeypatch.setenv("PRESSRUN_BUS_POLL_SECONDS", str(FOR_EVER))
    bus = await open_bus(Settings(home=tmp_path))
    yield bus
    await bus.close()


async def test_other_process_is_woken_by_each_publish_and_its_crash_loses_nothing(bus, tmp_path):
    environment = os.environ | {"PRESSRUN_HOME": str(tmp_path)}
    echo = await asyncio.create_subprocess_exec(sys.executable, "-c", ECHO, env=environment)
    answers = bus.consumer("answers", FOR_EVER)

    for number in range(20):
        await bus.publish([Outgoing("questions", b"%d" % number)])
        [answer] = await asyncio.wait_for(answers.fetch(1, FOR_EVER), 20)
        assert answer.data == b"%d" % number
    await bus.publish([Outgoing("questions", b"crash")])
    assert await echo.wait() == 1

    [orphan] = await asyncio.wait_for(bus.consumer("questions", 1).fetch(5, FOR_EVER), 20)
    assert orphan.data == b"crash"


async def test_poll_finds_a_message_that_no_ring_announced(tmp_path, monkeypatch):
    monkeypatch.setenv("PRESSRUN_BUS_POLL_SECONDS", "0.05")
    bus = await open_bus(Settings(home=tmp_path))
    consumer = bus.consumer("work", FOR_EVER)
    assert await consumer.fetch(1, 0) == []
    waiting = asyncio.create_task(consumer.fetch(1, FOR_EVER))
    await asyncio.sleep(0.02)

    with closing(sqlite3.connect(tmp_path / "bus.sqlite")) as file, file:
        file.execute("insert into messages (queue, data) values ('work', ?)", [b"quiet"])

    assert [message.data for message in await asyncio.wait_for(waiting, 20)] == [b"quiet"]
    await bus.close()


async def test_buses_may_create_the_file_together(tmp_path):
    for attempt in range(5):
        buses = [await open_bus(Settings(home=tmp_path / str(attempt))) for _ in range(6)]

        await asyncio.gather(*(bus.publish([Outgoing("work", b"a")]) for bus in buses))

        assert len(await buses[0].consumer("work", FOR_EVER).fetch(10, 0)) == 6
        await asyncio.gather(*(bus.close() for bus in buses))


async def test_event_loop_runs_while_a_publish_waits_for_the_lock(bus, tmp_path):
    await bus.publish([Outgoing("work", b"first")])
    with closing(sqlite3.connect(tmp_path / "bus.sqlite", isolation_level=None)) as holder:
        holder.execute("begin immediate")
        publishing = asyncio.create_task(bus.publish([Outgoing("work", b"second")]))
        await asyncio.sleep(0.05)
        assert not publishing.done()

    await publishing
    assert len(await bus.consumer("work", FOR_EVER).fetch(5, 0)) == 2


async def test_lock_held_too_long_is_unavailable_and_names_the_setting(tmp_path, monkeypatch):
    monkeypatch.setenv("PRESSRUN_BUS_TIMEOUT_SECONDS", "0.05")
    bus = await open_bus(Settings(home=tmp_path))
    await bus.publish([Outgoing("work", b"first")])

    with closing(sqlite3.connect(tmp_path / "bus.sqlite", isolation_level=None)) as holder:
        holder.execute("begin immediate")
        with pytest.raises(Unavailable, match="PRESSRUN_BUS_TIMEOUT_SECONDS"):
            await bus.publish([Outgoing("work", b"refused")])

    messages = await bus.consumer("work", FOR_EVER).fetch(5, 0)
    assert [message.data for message in messages] == [b"first"]
    await bus.close()


async def test_damaged_file_is_named_with_its_remedy(bus, tmp_path):
    (tmp_path / "bus.sqlite").write_bytes(b"not a database" * 100)

    with pytest.raises(Unavailable, match=r"bus\.sqlite .* delete it"):
        await bus.publish([Outgoing("work", b"a")])
