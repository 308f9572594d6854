"""SignInService, and the internal service that the console calls for those who have no token."""

import asyncio

from google.protobuf.empty_pb2 import Empty

from pressrun.api.catalog.v1 import sign_in_pb2 as pb
from pressrun.api.common.v1.common_pb2 import Caller
from pressrun.runtime.service import Runtime
from pressrun_catalog.endpoint import Endpoint
from pressrun_catalog.identity import passwords, sign_in, tokens
from pressrun_catalog.settings import CatalogSettings


class SignInService(Endpoint):
    def __init__(self, runtime: Runtime[CatalogSettings]) -> None:
        super().__init__(runtime)
        self._hashing = asyncio.Semaphore(self._settings.password_threads)

    async def invite_principal(
        self, request: pb.InvitePrincipalRequest, caller: Caller
    ) -> pb.Invitation:
        return await self._write(sign_in.invite, self._act(caller), request.name, self._settings)

    async def sign_out(self, request: pb.SignOutRequest, caller: Caller) -> Empty:
        await self._write(tokens.revoke, self._act(caller), caller.token_id)
        return Empty()

    async def get_invitation(self, request: pb.GetInvitationRequest) -> pb.Invitation:
        return await self._read(sign_in.get_invitation, request.secret, self._runtime.clock())

    async def accept_invitation(self, request: pb.AcceptInvitationRequest) -> pb.Session:
        settings, clock = self._settings, self._runtime.clock
        # A made-up link costs no hash.
        await self._read(sign_in.get_invitation, request.secret, clock())
        passwords.check_length(request.password, settings)
        async with self._hashing:
            hashed = await asyncio.to_thread(
                passwords.hashed, request.password, settings.password_cost
            )
        return await self._write(sign_in.accept, request.secret, hashed, clock(), settings)

    async def sign_in(self, request: pb.SignInRequest) -> pb.Session:
        settings, clock = self._settings, self._runtime.clock
        account, name = request.account.strip(), request.principal.strip()
        # Tries queue here, so that a flood of them does not crowd out the catalog's other writes.
        async with self._hashing:
            candidate = await self._write(sign_in.begin, account, name, clock(), settings)
            stored = candidate.password_hash if candidate else None
            is_right = await asyncio.to_thread(
                passwords.matches, request.password, stored, settings.password_cost
            )
        if not (candidate and is_right):
            raise sign_in.failed()
        return await self._write(sign_in.finish, candidate, clock(), settings)
