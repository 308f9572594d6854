"""Signing in and out, and setting a password from an invitation."""

import re
from contextlib import suppress
from datetime import timedelta

from starlette.responses import Response

from pressrun.api.catalog.v1 import sign_in_pb2 as pb
from pressrun.api.catalog.v1.principal_pb2 import GetIdentityRequest
from pressrun.runtime.clock import from_timestamp
from pressrun.runtime.errors import InvalidArgument, LimitExceeded, PressrunError, Unauthenticated
from pressrun_console.api import Api
from pressrun_console.cookies import Session
from pressrun_console.routes import get, post
from pressrun_console.visit import Visit, status_of


async def sign_in_form(visit: Visit) -> Response:
    with suppress(PressrunError):
        await visit.identify()
        return visit.go(visit.back)
    return visit.page("sign_in.html", with_token=visit.query.get("with") == "token", error=None)


async def sign_in(visit: Visit) -> Response:
    with_token = "token" in visit.form
    try:
        await (_sign_in_with_token(visit) if with_token else _sign_in_with_password(visit))
    except PressrunError as error:
        return visit.page("sign_in.html", status_of(error), with_token=with_token, error=error)
    return visit.go(visit.back)


async def sign_out(visit: Visit) -> Response:
    session = visit.cookies.session
    # First, so that the browser forgets the session even if the catalog is away.
    visit.cookies.end_session()
    if session and session.made_for_session:
        await Api(visit.site.peers, session.token).sign_in.SignOut(pb.SignOutRequest())
    return visit.go(visit.site.url("sign-in"), "You have signed out.")


async def invitation_form(visit: Visit, error: PressrunError | None = None) -> Response:
    request = pb.GetInvitationRequest(secret=visit.path["secret"])
    invitation = await visit.site.passwords.GetInvitation(request)
    status = status_of(error) if error else 200
    return visit.page("invitation.html", status, invitation=invitation, error=error)


async def accept_invitation(visit: Visit) -> Response:
    password = visit.form.get("password", "")
    try:
        if password != visit.form.get("again"):
            raise InvalidArgument("PASSWORDS_DIFFER", "The two passwords differ. Type them again.")
        request = pb.AcceptInvitationRequest(secret=visit.path["secret"], password=password)
        _begin(visit, await visit.site.passwords.AcceptInvitation(request))
    except (InvalidArgument, LimitExceeded) as error:
        return await invitation_form(visit, error)
    return visit.go(visit.site.url(), "Your password is set.")


async def _sign_in_with_password(visit: Visit) -> None:
    request = pb.SignInRequest(
        account=visit.form.get("account", ""),
        principal=visit.form.get("name", ""),
        password=visit.form.get("password", ""),
    )
    _begin(visit, await visit.site.passwords.SignIn(request))


async def _sign_in_with_token(visit: Visit) -> None:
    token, client = visit.form["token"].strip(), visit.request.client
    with visit.site.guesses.trying(client.host if client else "", visit.now):
        # gRPC could not carry anything else in a header.
        if not re.fullmatch("[!-~]{1,512}", token):
            raise Unauthenticated("BAD_TOKEN", "That is not a token. Paste the whole of one.")
        await Api(visit.site.peers, token).principals.GetIdentity(GetIdentityRequest())
    until = visit.now + timedelta(hours=visit.site.settings.console_token_hours)
    visit.cookies.begin_session(Session(token, made_for_session=False), until)


def _begin(visit: Visit, made: pb.Session) -> None:
    session = Session(made.token, made_for_session=True)
    visit.cookies.begin_session(session, from_timestamp(made.expire_time))


ROUTES = (
    get("/sign-in", sign_in_form, public=True),
    post("/sign-in", sign_in, public=True),
    post("/sign-out", sign_out, public=True),
    get("/invitations/{secret}", invitation_form, public=True),
    post("/invitations/{secret}", accept_invitation, public=True),
)
