from datetime import timedelta

from pressrun.api.events.v1.events_pb2 import Audited
from pressrun.runtime.ids import new_id
from tests.support.catalog import new_account, refused
from tests.support.stack import eventually


async def test_the_log_is_searched_within_one_account(stack, account):
    await (await new_account(stack)).role("emea")
    await account.role("emea")
    stack.clock.advance(hours=2)
    between = stack.clock() - timedelta(hours=1)
    await account.role("emea", ["report:run"])
    await account.connection("shop", "postgresql://u:p@db.invalid/shop")

    async def actions(**filters):
        return [entry.action for entry in await account.audit(**filters)]

    assert await actions(resource="emea") == ["role.update", "role.create"]
    assert await actions(action="role") == ["role.update", "role.create"]
    assert await actions(action="r%") == []
    assert await actions(start_time=between) == ["connection.create", "role.update"]
    assert await actions(principal="admin", end_time=between) == ["role.create"]
    with refused("BAD_TIME"):
        await actions(start_time={"seconds": 2**60})


async def test_another_services_entry_is_kept_once(stack, account):
    catalog = stack.host.runtimes["catalog"]
    await catalog.database.write(catalog.audit, account.admin.caller, "run.start", "r1")
    (entry,) = await eventually(lambda: account.audit(action="run"))
    assert (entry.principal, entry.principal_id) == ("admin", account.admin.id)

    event = Audited(
        id=new_id(),
        account_id=account.id,
        action="view.update",
        resources=["v"],
        time=stack.clock(),
    )
    for _ in range(2):
        await stack.host.services["catalog"].events[Audited](event)
    assert len(await account.audit(action="view")) == 1


async def test_old_entries_go_and_newer_ones_stay(stack, account):
    await account.role("old")
    stack.clock.advance(days=2)
    await account.role("new")
    stack.clock.advance(days=399)
    assert await stack.step("catalog", "retention") > 0
    assert [entry.resource for entry in await account.audit()] == ["new"]
    assert await stack.step("catalog", "retention") == 0
