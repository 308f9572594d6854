"""What is particular to NATS: outages, lost storage, credentials and TLS."""

import asyncio
import json
import os
import signal
from contextlib import suppress
from urllib.parse import quote

import nats
import pytest
import trustme

from pressrun.runtime.bus.interface import Outgoing
from pressrun.runtime.bus.opening import open_bus
from pressrun.runtime.errors import FailedPrecondition, InvalidArgument, Unavailable
from pressrun.runtime.settings import Settings
from tests.support.servers import Nats, free_port

FOR_EVER = 600
SOON = 20


@pytest.fixture
def server():
    with Nats() as server:
        yield server


@pytest.fixture
async def connect():
    opened = []

    async def connect(url):
        opened.append(await open_bus(Settings(nats_url=url)))
        return opened[-1]

    yield connect
    for bus in opened:
        await bus.close()


async def round_trip(bus, payload=b"ping"):
    await bus.publish([Outgoing("probe", payload)])
    [message] = await bus.consumer("probe", FOR_EVER).fetch(5, SOON)
    await message.ack()
    return message.data


async def test_bus_opens_while_nats_is_down_and_works_once_it_is_up(server, connect):
    server.stop()
    bus = await connect(server.url)

    # More often than the client's own reconnecting would put up with.
    for _ in range(70):
        with pytest.raises(Unavailable, match=f"127.0.0.1:{server.port}"):
            await round_trip(bus)
    server.start()

    assert await round_trip(bus) == b"ping"


async def test_outage_fails_every_method_and_loses_nothing(server, connect):
    bus = await connect(server.url)
    consumer = bus.consumer("work", FOR_EVER)
    await bus.publish([Outgoing("work", b"held"), Outgoing("work", b"stored")])
    [held] = await consumer.fetch(1, SOON)
    waiting = asyncio.create_task(bus.consumer("idle", FOR_EVER).fetch(1, FOR_EVER))
    await asyncio.sleep(0.05)

    server.stop()
    for call in (waiting, consumer.fetch(1, FOR_EVER), held.ack(), held.extend(), held.delay(1)):
        with pytest.raises(Unavailable):
            await asyncio.wait_for(call, SOON)
    server.start()

    assert [message.data for message in await consumer.fetch(5, SOON)] == [b"stored"]
    await held.delay(0)
    assert [message.data for message in await consumer.fetch(5, SOON)] == [b"held"]


async def test_wiped_storage_is_set_up_again_and_an_old_ack_spares_new_messages(server, connect):
    bus = await connect(server.url)
    consumer = bus.consumer("work", 0.3)
    await bus.publish([Outgoing("work", b"lost")])
    [lost] = await consumer.fetch(1, SOON)

    await asyncio.to_thread(server.wipe)
    await asyncio.to_thread(server.start)
    await bus.publish([Outgoing("work", b"new")])
    [new] = await consumer.fetch(5, SOON)
    await lost.ack()

    [again] = await consumer.fetch(5, SOON)
    assert new.data == again.data == b"new"


async def test_stream_deleted_under_a_waiting_fetch_is_set_up_again(server, connect):
    bus = await connect(server.url)
    assert await round_trip(bus) == b"ping"
    waiting = asyncio.create_task(bus.consumer("probe", FOR_EVER).fetch(1, FOR_EVER))
    await asyncio.sleep(0.05)

    operator = await nats.connect(server.url)
    await operator.jetstream().delete_stream("PRESSRUN")
    await operator.close()

    with pytest.raises(Unavailable):
        await asyncio.wait_for(waiting, SOON)
    assert await round_trip(bus) == b"ping"


async def test_consumer_deleted_between_fetches_is_set_up_again(server, connect):
    bus = await connect(server.url)
    assert await round_trip(bus) == b"ping"
    operator = await nats.connect(server.url)
    await operator.jetstream().delete_consumer("PRESSRUN", "probe")
    await operator.close()

    # Some servers say that it is gone, and others say nothing.
    with suppress(Unavailable):
        await bus.consumer("probe", FOR_EVER).fetch(1, 0)

    assert await round_trip(bus) == b"ping"


async def test_acked_messages_leave_the_stream(server, connect):
    bus = await connect(server.url)
    await bus.publish([Outgoing("work", b"unread")])
    await round_trip(bus)

    operator = await nats.connect(server.url)
    info = await operator.jetstream().stream_info("PRESSRUN")
    await operator.close()

    assert info.state.messages == 1


async def test_frozen_server_is_unavailable_and_names_the_setting(server, connect, monkeypatch):
    monkeypatch.setenv("PRESSRUN_BUS_TIMEOUT_SECONDS", "0.5")
    bus = await connect(server.url)

    os.kill(server.pid, signal.SIGSTOP)
    await asyncio.to_thread(os.waitpid, server.pid, os.WUNTRACED)
    try:
        with pytest.raises(Unavailable, match="PRESSRUN_BUS_TIMEOUT_SECONDS"):
            await bus.publish([Outgoing("work", b"a")])
    finally:
        os.kill(server.pid, signal.SIGCONT)

    assert await round_trip(bus) == b"ping"


async def test_server_without_jetstream_says_how_to_turn_it_on(connect):
    with Nats(jetstream=False) as server, pytest.raises(Unavailable, match="no JetStream"):
        await round_trip(await connect(server.url))


async def test_any_server_of_a_list_will_do(server, connect):
    bus = await connect(f"nats://127.0.0.1:{free_port()}, {server.url}")

    assert await round_trip(bus) == b"ping"


@pytest.mark.parametrize(
    ("arguments", "user"), [(["--user=app", "--pass"], "app:"), (["--auth"], "")]
)
async def test_credentials_in_the_url_are_used_and_never_shown(connect, arguments, user):
    secret = "s3cret/@:,%"
    with Nats(arguments=[*arguments, secret]) as server:
        host = f"{server.host}:{server.port}"
        bus = await connect(f"nats://{user}{quote(secret, safe='')}@{host}")
        assert await round_trip(bus) == b"ping"

        with pytest.raises(FailedPrecondition, match="refused the credentials") as refusal:
            await connect(f"nats://{user}wrong-s3cret@{host}")
    assert "s3cret" not in str(refusal.value)


async def test_a_user_who_may_not_publish_is_told_what_to_allow(connect, tmp_path, monkeypatch):
    def user(name, subjects):
        return {"user": name, "password": "x", "permissions": {"publish": subjects}}

    users = [user("whole", ["pressrun.>", "$JS.>"]), user("half", ["$JS.>"])]
    users[0]["permissions"]["subscribe"] = ["pressrun.hints.*", "_INBOX.>"]
    config = tmp_path / "nats.conf"
    config.write_text(f"authorization: {json.dumps({'users': users})}")
    with Nats(arguments=[f"--config={config}"]) as server:
        host = f"{server.host}:{server.port}"
        assert await round_trip(await connect(f"nats://whole:x@{host}")) == b"ping"

        monkeypatch.setenv("PRESSRUN_BUS_TIMEOUT_SECONDS", "0.5")
        with pytest.raises(Unavailable, match=r"permissions violation .*pressrun\.probe"):
            await round_trip(await connect(f"nats://half:x@{host}"))


async def test_tls_needs_a_trusted_certificate(connect, tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    pem = tmp_path / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)

    with Nats(arguments=["--tls", f"--tlscert={pem}", f"--tlskey={pem}"]) as server:
        url = server.url.replace("nats:", "tls:")
        with pytest.raises(FailedPrecondition, match="not trusted"):
            await connect(url)

        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
        assert await round_trip(await connect(url)) == b"ping"


async def test_tls_url_never_falls_back_to_plain_text(server, connect):
    with pytest.raises(FailedPrecondition, match="offers no TLS"):
        await connect(server.url.replace("nats:", "tls:"))


@pytest.mark.parametrize(
    "url", ["127.0.0.1:1", "http://127.0.0.1:1", "nats://", "nats://app:s3cret/x@127.0.0.1:1"]
)
async def test_malformed_url_is_refused_without_being_shown(connect, url):
    with pytest.raises(InvalidArgument, match="PRESSRUN_NATS_URL") as refusal:
        await connect(url)
    assert "s3cret" not in str(refusal.value)
