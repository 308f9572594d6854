"""`principals` and `whoami`."""

from typing import Annotated

import typer

from pressrun_cli.calls import Service
from pressrun_cli.commands.options import AsJson, given, name_of
from pressrun_cli.commands.standard import add_delete, add_get, add_list, add_verb, group
from pressrun_cli.display import Columns, field_text
from pressrun_cli.output import confirm_done, note
from pressrun_cli.resources.kinds import PRINCIPALS

SIGN_IN = Service("catalog", "SignIn")

app = group("Principals: users and bots.")

Name = Annotated[str, name_of(PRINCIPALS)]
Roles = Annotated[
    list[str] | None, typer.Option("--role", "-r", metavar="ROLE", help="May be repeated.")
]
UsedBy = Annotated[
    list[str] | None,
    typer.Option(metavar="ROLE", help="Who may have work run as this bot. May be repeated."),
]

_COLUMNS: Columns = {
    "name": "name",
    "kind": lambda principal: "bot" if principal.bot else "user",
    "state": lambda principal: "disabled" if principal.disabled else "active",
    "roles": "roles",
}


def whoami(as_json: AsJson = False) -> None:
    """Show who you are, and what you may do."""
    identity = PRINCIPALS.call("GetIdentity")
    confirm_done(
        identity,
        f"{identity.principal.name}, in the account {identity.account}\n"
        f"Roles: {field_text(identity, 'principal.roles') or 'none'}\n"
        f"Permissions: {field_text(identity, 'permissions') or 'none'}",
        as_json,
    )


add_list(app, PRINCIPALS, _COLUMNS)
add_get(app, PRINCIPALS)


@app.command()
def create(
    name: str,
    roles: Roles = None,
    bot: Annotated[bool, typer.Option("--bot", help="Schedules can run as a bot.")] = False,
    used_by: UsedBy = None,
    as_json: AsJson = False,
) -> None:
    """Create a user or a bot."""
    made = PRINCIPALS.create(name=name, roles=roles, bot=bot, used_by=used_by)
    confirm_done(made, f"Principal {name}: created", as_json)


@app.command()
def update(
    name: Name, roles: Roles = None, used_by: UsedBy = None, as_json: AsJson = False
) -> None:
    """Replace a principal's roles, or who may use a bot.

    --role "" takes every role away.
    """
    saved = PRINCIPALS.change(name, **given({"roles": roles, "used_by": used_by}))
    confirm_done(saved, f"Principal {name}: updated", as_json)


@app.command()
def invite(name: Name, as_json: AsJson = False) -> None:
    """Print a one-time link with which a user sets a password.

    It also replaces a forgotten password, and cancels the user's earlier link.
    """
    invitation = SIGN_IN.call("InvitePrincipal", name=name)
    confirm_done(invitation, invitation.link, as_json)
    note(f"The link works once, until {field_text(invitation, 'expire_time')}.")


add_verb(app, PRINCIPALS, "disable", "Stop a principal's tokens, schedules and views.")
add_verb(app, PRINCIPALS, "enable", "Let a disabled principal work again.")
add_delete(app, PRINCIPALS, "Delete a principal and its tokens.")
