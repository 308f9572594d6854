"""Who is calling. Every call passes through here before its method runs."""

import hmac
from collections.abc import Mapping

from pressrun.api.catalog.v1.internal_pb2 import AuthenticateRequest, GetCallerRequest
from pressrun.api.catalog.v1.internal_pb2_grpc import CatalogInternalServiceStub
from pressrun.api.common.v1.common_pb2 import Caller
from pressrun.runtime.errors import NotFound, PermissionDenied, Unauthenticated
from pressrun.runtime.rpc.peers import Peers
from pressrun.runtime.rpc.transport import ACT_AS


class Authenticator:
    def __init__(self, peers: Peers, service_token: str) -> None:
        self._catalog = CatalogInternalServiceStub(peers.channel)
        self._service_token = service_token.encode()

    def require_service(self, headers: Mapping[str, str]) -> None:
        if not self._is_service(_token(headers)):
            raise PermissionDenied(
                "INTERNAL_ONLY",
                "This call is for Pressrun's own processes, which must all have the same "
                "PRESSRUN_SERVICE_TOKEN.",
            )

    async def caller(self, headers: Mapping[str, str]) -> Caller:
        """Asked of the catalog at each call, so that a revoked token stops working at once."""
        token = _token(headers)
        if not (ACT_AS in headers and self._is_service(token)):
            try:
                return await self._catalog.Authenticate(AuthenticateRequest(token=token))
            except PermissionDenied as error:
                raise error.within("The catalog refused this service") from None
        account_id, _, principal_id = headers[ACT_AS].partition("/")
        try:
            return await self._catalog.GetCaller(
                GetCallerRequest(account_id=account_id, principal_id=principal_id)
            )
        except NotFound as error:
            # Left as NotFound, it would pass for the absence of what the call asks for.
            raise PermissionDenied(error.reason, error.message) from None

    def _is_service(self, token: str) -> bool:
        return hmac.compare_digest(token.encode(), self._service_token)


def _token(headers: Mapping[str, str]) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token:
        raise Unauthenticated(
            "TOKEN_MISSING",
            "The call has no token. Set PRESSRUN_TOKEN, or send `authorization: Bearer TOKEN`.",
        )
    return token
