"""`roles`."""

from typing import Annotated

import typer

from pressrun_cli.commands.options import AsJson, given, name_of
from pressrun_cli.commands.standard import add_delete, add_get, add_list, group
from pressrun_cli.display import Columns
from pressrun_cli.output import confirm_done
from pressrun_cli.resources.kinds import ROLES

app = group("Roles, which carry permissions and data access.")

Permissions = Annotated[
    list[str] | None,
    typer.Option("--permission", "-p", metavar="NAME", help="Such as report:run. May be repeated."),
]
Description = Annotated[str | None, typer.Option(help="What the role is for.")]

_COLUMNS: Columns = {
    "name": "name",
    "built-in": "built_in",
    "permissions": lambda role: str(len(role.permissions)),
    "description": "description",
}

add_list(app, ROLES, _COLUMNS)
add_get(app, ROLES)


@app.command()
def create(
    name: str,
    permissions: Permissions = None,
    description: Description = None,
    as_json: AsJson = False,
) -> None:
    """Create a role. `roles get admin` lists every permission."""
    made = ROLES.create(name=name, permissions=permissions, description=description)
    confirm_done(made, f"Role {name}: created", as_json)


@app.command()
def update(
    name: Annotated[str, name_of(ROLES)],
    permissions: Permissions = None,
    description: Description = None,
    as_json: AsJson = False,
) -> None:
    """Replace a role's permissions or its description.

    --permission "" takes every permission away.
    """
    saved = ROLES.change(name, **given({"permissions": permissions, "description": description}))
    confirm_done(saved, f"Role {name}: updated", as_json)


add_delete(app, ROLES, "Delete a role that nothing names.")
