"""The conformance suite: what both buses do alike."""

import asyncio
import random
import time

import pytest

from pressrun.runtime.bus.interface import MAX_MESSAGE_BYTES, Outgoing
from pressrun.runtime.bus.opening import open_bus
from pressrun.runtime.errors import InvalidArgument, LimitExceeded, Unavailable
from pressrun.runtime.settings import Settings

# Longer than any test: whatever waited for one of these would fail, however slow the machine.
FOR_EVER = 600
SOON = 20


@pytest.fixture(params=["embedded", "jetstream"])
async def connect(request, tmp_path, monkeypatch):
    """Opens the same bus once more, as another process would."""
    monkeypatch.setenv("PRESSRUN_BUS_POLL_SECONDS", str(FOR_EVER))
    nats_url = request.getfixturevalue("nats_url") if request.param == "jetstream" else None
    opened = []

    async def connect():
        opened.append(await open_bus(Settings(home=tmp_path, nats_url=nats_url)))
        return opened[-1]

    yield connect
    for bus in opened:
        await bus.close()


@pytest.fixture
async def bus(connect):
    return await connect()


async def publish(bus, *payloads, queue="work"):
    await bus.publish([Outgoing(queue, payload) for payload in payloads])


async def receive(consumer, count=1):
    messages = []
    async with asyncio.timeout(SOON):
        while len(messages) < count:
            messages += await consumer.fetch(count - len(messages), FOR_EVER)
    return messages


def data(messages):
    return [message.data for message in messages]


async def test_messages_wait_for_a_consumer_of_their_own_queue(bus):
    await bus.publish([Outgoing("work", b"a"), Outgoing("work-too", b"b"), Outgoing("work", b"c")])

    assert data(await receive(bus.consumer("work", FOR_EVER), 2)) == [b"a", b"c"]
    assert await bus.consumer("work", FOR_EVER).fetch(5, 0.05) == []
    assert data(await receive(bus.consumer("work-too", FOR_EVER))) == [b"b"]


async def test_fetch_takes_no_more_than_its_limit(bus):
    await publish(bus, b"1", b"2", b"3")
    consumer = bus.consumer("work", FOR_EVER)

    assert data(await consumer.fetch(2, SOON)) == [b"1", b"2"]
    assert data(await consumer.fetch(2, SOON)) == [b"3"]


async def test_fetch_with_no_wait_takes_what_is_there(bus):
    consumer = bus.consumer("work", FOR_EVER)
    assert await consumer.fetch(1, 0) == []
    await publish(bus, b"a")

    async with asyncio.timeout(SOON):
        while not (messages := await consumer.fetch(1, 0)):
            pass

    assert data(messages) == [b"a"]


async def test_waiting_fetch_returns_with_the_first_message(bus, connect):
    waiting = asyncio.create_task(bus.consumer("work", FOR_EVER).fetch(10, FOR_EVER))
    await asyncio.sleep(0.05)

    await publish(await connect(), b"a")

    assert data(await asyncio.wait_for(waiting, SOON)) == [b"a"]


async def test_unacked_message_comes_again_and_acked_one_does_not(bus):
    await publish(bus, b"acked", b"dropped")
    consumer = bus.consumer("work", 0.4)
    acked, _ = await receive(consumer, 2)
    await acked.ack()

    [again] = await receive(consumer)
    await again.ack()

    assert again.data == b"dropped"
    assert await consumer.fetch(2, 0.5) == []


async def test_delayed_message_reaches_a_waiting_consumer_after_its_delay(bus, connect):
    await publish(bus, b"delayed", b"held")
    delayed, _ = await receive(bus.consumer("work", FOR_EVER), 2)
    waiting = asyncio.create_task((await connect()).consumer("work", FOR_EVER).fetch(2, FOR_EVER))
    await asyncio.sleep(0.05)

    start = time.monotonic()
    await delayed.delay(0.2)

    assert data(await asyncio.wait_for(waiting, SOON)) == [b"delayed"]
    assert time.monotonic() - start >= 0.19


async def test_delay_may_be_longer_than_the_ack_deadline(bus):
    await publish(bus, b"delayed", b"dropped")
    consumer = bus.consumer("work", 0.3)
    delayed, _ = await receive(consumer, 2)

    await delayed.delay(FOR_EVER)

    assert data(await receive(consumer, 2)) == [b"dropped", b"dropped"]


async def test_extended_message_comes_again_after_one_that_was_not(bus):
    await publish(bus, b"extended", b"dropped")
    consumer = bus.consumer("work", 0.8)
    extended, _ = await receive(consumer, 2)
    await asyncio.sleep(0.3)

    await extended.extend()

    assert data(await receive(consumer)) == [b"dropped"]
    assert data(await receive(consumer)) == [b"extended"]


async def test_second_ack_leaves_a_newer_message(bus):
    consumer = bus.consumer("work", FOR_EVER)
    await publish(bus, b"old")
    [old] = await receive(consumer)
    await old.ack()
    await publish(bus, b"new")

    await old.ack()

    assert data(await receive(consumer)) == [b"new"]


async def test_changed_ack_deadline_applies(bus, connect):
    assert await bus.consumer("work", FOR_EVER).fetch(1, 0) == []
    await publish(bus, b"a")

    assert data(await receive((await connect()).consumer("work", 0.1), 2)) == [b"a", b"a"]


async def test_same_message_published_twice_comes_twice(bus):
    await publish(bus, b"again")
    await publish(bus, b"again")

    assert data(await receive(bus.consumer("work", FOR_EVER), 2)) == [b"again", b"again"]


async def test_a_thousand_unacked_messages_do_not_block_the_queue(bus):
    payloads = [b"%d" % number for number in range(1500)]
    await publish(bus, *payloads)

    assert data(await receive(bus.consumer("work", FOR_EVER), 1500)) == payloads


async def test_competing_consumers_get_each_message_once(bus, connect):
    payloads = [b"%03d" % number for number in range(120)]
    seen = []

    async def work(consumer):
        while len(seen) < len(payloads):
            for message in await consumer.fetch(3, 0.05):
                seen.append(message.data)
                await message.ack()

    async with asyncio.timeout(SOON), asyncio.TaskGroup() as group:
        for _ in range(3):
            group.create_task(work((await connect()).consumer("work", FOR_EVER)))
        for start in range(0, len(payloads), 4):
            await publish(bus, *payloads[start : start + 4])

    assert sorted(seen) == payloads


async def test_fetch_that_times_out_as_a_message_arrives_strands_nothing(bus, connect):
    dice = random.Random(7)
    consumer, other = (each.consumer("work", FOR_EVER) for each in (bus, await connect()))
    for number in range(30):
        fetching = asyncio.create_task(consumer.fetch(2, 0.01))
        await asyncio.sleep(dice.uniform(0.007, 0.012))
        await publish(bus, b"%d" % number)

        assert data(await fetching or await receive(other)) == [b"%d" % number]


async def test_fetch_that_is_cancelled_as_a_message_arrives_strands_nothing(bus, connect):
    dice = random.Random(7)
    consumer, other = (each.consumer("work", FOR_EVER) for each in (bus, await connect()))
    for number in range(30):
        fetching = asyncio.create_task(consumer.fetch(2, FOR_EVER))
        await asyncio.sleep(0.003)
        await publish(bus, b"%d" % number)
        for _ in range(dice.randrange(4)):
            await asyncio.sleep(0)
        fetching.cancel()
        await asyncio.wait([fetching])

        messages = await receive(other) if fetching.cancelled() else fetching.result()
        assert data(messages) == [b"%d" % number]


async def test_messages_outlive_their_publisher(connect):
    publisher = await connect()
    await publish(publisher, b"a")
    await publisher.close()

    assert data(await receive((await connect()).consumer("work", FOR_EVER))) == [b"a"]


async def test_closing_ends_a_waiting_fetch(bus):
    waiting = asyncio.create_task(bus.consumer("work", FOR_EVER).fetch(1, FOR_EVER))
    await asyncio.sleep(0.05)

    await bus.close()

    with pytest.raises(Unavailable):
        await asyncio.wait_for(waiting, SOON)
    with pytest.raises(Unavailable):
        await publish(bus, b"late")


async def test_empty_and_largest_messages_arrive_unchanged(bus):
    largest = random.Random(1).randbytes(MAX_MESSAGE_BYTES)
    await publish(bus)
    await publish(bus, b"", largest)

    assert data(await receive(bus.consumer("work", FOR_EVER), 2)) == [b"", largest]


async def test_oversized_message_is_refused_with_its_batch_and_the_bus_goes_on(bus):
    with pytest.raises(LimitExceeded, match="524,289 bytes"):
        await publish(bus, b"refused", bytes(MAX_MESSAGE_BYTES + 1))
    await publish(bus, b"next")

    assert data(await receive(bus.consumer("work", FOR_EVER))) == [b"next"]


async def test_queue_name_with_a_meaning_to_nats_is_refused(bus):
    for name in ("", "a.b", "*", ">", "a b", "Work", "work\n"):
        with pytest.raises(InvalidArgument):
            await publish(bus, b"a", queue=name)
        with pytest.raises(InvalidArgument):
            bus.consumer(name, FOR_EVER)
