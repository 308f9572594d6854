"""A source and a writable target, and loads between them, through the real API."""

from pressrun.api.catalog.v1.connection_pb2 import UpdateConnectionRequest
from pressrun.api.catalog.v1.connection_pb2_grpc import ConnectionServiceStub
from pressrun.api.refresher.v1 import load_pb2 as pb
from pressrun.api.refresher.v1.load_pb2_grpc import LoadServiceStub
from pressrun.api.refresher.v1.refresh_pb2 import Refresh
from tests.refresher.support import Shop
from tests.support.catalog import fresh_name

WINDOW = "changed >= :updated_from and changed < :updated_to"


def states(run):
    names = pb.StepRun.State.Name
    return {step.name: names(step.state).removeprefix("STATE_").lower() for step in run.steps}


class Warehouse:
    """`shop` is the source, and `db` the target. It has one load, which `save` replaces."""

    def __init__(self, shop, db):
        self.shop = shop
        self.source = shop.db
        self.db = db
        self.target = fresh_name("warehouse")
        self.name = fresh_name("load")
        self.loads = LoadServiceStub(shop.account.channel)

    @classmethod
    async def between(cls, stack, source, target, max_sessions=0):
        house = cls(await Shop.open(stack, source, max_sessions=max_sessions), target)
        await house.connect(writable=True, max_sessions=max_sessions)
        return house

    async def connect(self, by=None, **fields):
        connection = {"name": self.target, "url": self.db.url, "roles": ["analyst"], **fields}
        request = UpdateConnectionRequest(connection=connection, allow_missing=True)
        stub = ConnectionServiceStub((by or self.shop.account).channel)
        return await stub.UpdateConnection(request)

    def copy(self, sql="select * from t", table="t", name="copy", **fields):
        return {
            "name": name,
            "connection": self.shop.connection,
            "sql": sql,
            "table": table,
        } | fields

    async def save(self, *steps, by=None, **fields):
        load = pb.Load(**{"name": self.name, "target": self.target, **fields}, steps=steps)
        loads = LoadServiceStub(by.channel) if by else self.loads
        return await loads.UpdateLoad(pb.UpdateLoadRequest(load=load, allow_missing=True))

    async def start(self):
        return await self.loads.RunLoad(pb.RunLoadRequest(name=self.name))

    async def ended(self, run):
        return [r async for r in self.loads.WatchLoadRun(pb.WatchLoadRunRequest(id=run.id))][-1]

    async def attempt(self, *steps, **fields):
        """Save any steps that are given, and run the load to its end."""
        if steps:
            await self.save(*steps, **fields)
        return await self.ended(await self.start())

    async def run(self, *steps, **fields):
        ended = await self.attempt(*steps, **fields)
        assert ended.state == Refresh.STATE_SUCCEEDED, ended.failure
        return ended

    async def failure(self, *steps, **fields):
        ended = await self.attempt(*steps, **fields)
        assert ended.state == Refresh.STATE_FAILED
        return ended.failure

    async def history(self):
        return (await self.loads.ListLoadRuns(pb.ListLoadRunsRequest(load=self.name))).load_runs

    async def times(self):
        reply = await self.loads.GetStepTimes(pb.GetStepTimesRequest(name=self.name))
        return {each.step: each.time for each in reply.steps}

    async def set_time(self, step, time):
        await self.loads.SetStepTime(pb.SetStepTimeRequest(name=self.name, step=step, time=time))

    async def clear_time(self, step):
        await self.loads.ClearStepTime(pb.ClearStepTimeRequest(name=self.name, step=step))
