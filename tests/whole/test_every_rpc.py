"""Every RPC that the server lists by reflection refuses those who should not call it."""

import asyncio

import grpc
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.json_format import MessageToJson
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from pressrun.api.common.v1 import options_pb2
from pressrun.runtime.permissions import Permission
from pressrun.runtime.rpc.listing import is_internal
from tests.support.catalog import new_account
from tests.support.stack import running_stack
from tests.whole.furnishing import NAME, furnish

Code = grpc.StatusCode
NAMING_FIELDS = {"name", "names", "report", "view", "load", "schedule", "connection", "principal"}
SAME_FOR_ALL_ACCOUNTS = {"StarterService"}


class Rpc:
    def __init__(self, channel, method):
        self.method = method
        self.name = method.name
        self.service = method.containing_service.name
        self.request = GetMessageClass(method.input_type)
        takes, gives = (
            "stream" if streams else "unary"
            for streams in (method.client_streaming, method.server_streaming)
        )
        self._call = getattr(channel, f"{takes}_{gives}")(
            f"/{method.containing_service.full_name}/{method.name}",
            request_serializer=self.request.SerializeToString,
            response_deserializer=GetMessageClass(method.output_type).FromString,
        )
        self.internal = is_internal(method.containing_service)
        self.permission = method.GetOptions().Extensions[options_pb2.permission]

    async def __call__(self, token, request=None):
        """The status code, and the first reply or the error as text."""
        request = request or self.request()
        call = self._call(
            iter([request]) if self.method.client_streaming else request,
            metadata=[("authorization", f"Bearer {token}")] if token else [],
            timeout=60,
        )
        try:
            reply = await (call.read() if self.method.server_streaming else call)
        except grpc.aio.AioRpcError as error:
            return error.code(), error.details()
        call.cancel()
        return Code.OK, MessageToJson(reply)

    def about(self, name, ids):
        """A request that names a resource wherever it can."""
        request = self.request()
        for field in self.method.input_type.fields:
            if field.name in ("id", "run_id"):
                kind = "Run" if field.name == "run_id" else self.name
                setattr(request, field.name, ids[max(filter(kind.endswith, ids), key=len)])
            elif field.message_type and "name" in field.message_type.fields_by_name:
                if not field.is_repeated and self.name.startswith("Update"):
                    getattr(request, field.name).name = name
            elif field.name in NAMING_FIELDS and field.is_repeated:
                getattr(request, field.name).append(name)
            elif field.name in NAMING_FIELDS:
                setattr(request, field.name, name)
        return request


def served(stack):
    return [each for service in stack.host.services.values() for each in service.rpcs]


def reflected_methods(address):
    with grpc.insecure_channel(address) as channel:
        database = ProtoReflectionDescriptorDatabase(channel)
        pool = DescriptorPool(database)
        names = [name for name in database.get_services() if name.startswith("pressrun.")]
        return [method for name in names for method in pool.FindServiceByName(name).methods]


@pytest.fixture(scope="module")
async def stack(tmp_path_factory):
    settings = {"public_url": "https://reports.example.com", "webhook_allow": "127.0.0.0/8"}
    async with running_stack(tmp_path_factory.mktemp("rpcs"), **settings) as running:
        yield running


@pytest.fixture(scope="module")
async def rpcs(stack):
    methods = await asyncio.to_thread(reflected_methods, stack.host.address)
    # Reflection leaves these out.
    methods += [method for each in served(stack) if is_internal(each) for method in each.methods]
    async with grpc.aio.insecure_channel(stack.host.address) as channel:
        yield [Rpc(channel, method) for method in methods]


async def test_walk_reaches_every_method_that_is_served(stack, rpcs):
    every = [method.full_name for service in served(stack) for method in service.methods]

    assert sorted(rpc.method.full_name for rpc in rpcs) == sorted(every)


@pytest.mark.parametrize("token", [None, "pr_made_up"])
async def test_no_call_works_without_a_real_token(rpcs, token):
    for rpc in rpcs:
        code, _ = await rpc(token)
        refused = Code.PERMISSION_DENIED if rpc.internal and token else Code.UNAUTHENTICATED
        assert code == refused, rpc.name


async def test_internal_calls_refuse_even_an_administrator(stack, rpcs):
    for rpc in [rpc for rpc in rpcs if rpc.internal]:
        assert (await rpc(stack.admin_token))[0] == Code.PERMISSION_DENIED, rpc.name


async def test_each_call_refuses_a_token_with_every_permission_but_its_own(stack, rpcs):
    account = await new_account(stack)
    lacking = {
        permission: await account.principal(permissions=set(Permission) - {permission})
        for permission in Permission
    }
    open_to_all = {rpc.name for rpc in rpcs if rpc.permission == "any"}

    for rpc in [rpc for rpc in rpcs if not rpc.internal and rpc.name not in open_to_all]:
        code, said = await rpc(lacking[rpc.permission].token)
        assert (code, rpc.permission in said) == (Code.PERMISSION_DENIED, True), rpc.name
    # These are about the caller's own tokens and rights.
    assert open_to_all == {
        *("CreateToken", "ListTokens", "RevokeToken", "SignOut"),
        *("GetIdentity", "GetRole", "ListRoles"),
        # These need view:read for a view and report:read for a run, and check that themselves.
        *("ListRows", "ListColumnValues"),
    }


async def test_another_accounts_resources_look_absent(stack, rpcs):
    public = [r for r in rpcs if not r.internal and r.service not in SAME_FOR_ALL_ACCOUNTS]
    owner, ids = await furnish(stack)
    unknown_ids = {kind: value[:-4] + "0000" for kind, value in ids.items()}
    stranger = await new_account(stack)
    lookups = [rpc for rpc in public if rpc.name.startswith("Get")]
    before = [await rpc(owner.token, rpc.about(NAME, ids)) for rpc in lookups]

    for rpc in [rpc for rpc in public if rpc.name != "SignOut"]:
        request = rpc.about(NAME, ids)
        code, said = await rpc(stranger.token, request)
        if request == rpc.request() or code == Code.OK:
            assert request == rpc.request() or rpc.name.startswith("List"), rpc.name
            assert not any(secret in said for secret in (NAME, *ids.values())), rpc.name
            continue
        for kind, value in ids.items():
            said = said.replace(value, unknown_ids[kind])
        if_absent = await rpc(stranger.token, rpc.about("nobodys", unknown_ids))
        assert (code, said.replace(NAME, "nobodys")) == if_absent, rpc.name

    assert [await rpc(owner.token, rpc.about(NAME, ids)) for rpc in lookups] == before
    assert [r.name for r, (code, _) in zip(lookups, before, strict=True) if code != Code.OK] == []
