"""`connections`."""

from typing import Annotated, Any

import typer

from pressrun.runtime.errors import NotFound
from pressrun_cli.calls import Service
from pressrun_cli.commands.options import AsJson, name_of
from pressrun_cli.commands.standard import add_delete, add_get, add_list, group
from pressrun_cli.display import Columns, show, show_list
from pressrun_cli.output import confirm_done
from pressrun_cli.resources.kinds import CONNECTIONS

SOURCES = Service("refresher", "Source")

app = group("Connections: source databases and folders of files.")

Name = Annotated[str, name_of(CONNECTIONS)]


def _roles(connection: Any) -> str:
    logins = connection.logins or [connection]
    return ", ".join(dict.fromkeys(role for login in logins for role in login.roles))


def _full_name(table: Any) -> str:
    return f"{table.schema}.{table.name}" if table.schema else str(table.name)


_COLUMNS: Columns = {
    "name": "name",
    "roles": _roles,
    "url": lambda each: each.url or ", ".join(login.url for login in each.logins),
}
_TABLE_COLUMNS: Columns = {
    "name": _full_name,
    "kind": lambda table: "view" if table.is_view else "table",
    "columns": lambda table: ", ".join(column.name for column in table.columns),
}

add_list(app, CONNECTIONS, _COLUMNS)
add_get(app, CONNECTIONS)


@app.command("test")
def sign_in(name: Name, as_json: AsJson = False) -> None:
    """Sign in to the database, with your login."""
    reply = SOURCES.call("TestConnection", connection=name)
    confirm_done(reply, f"Connection {name}: signed in to {reply.server}", as_json)


@app.command()
def tables(
    name: Name,
    table: Annotated[
        str | None, typer.Argument(metavar="TABLE", help="Show this one's columns and types.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the tables and columns that your login can see."""
    found = list(SOURCES.items("ListTables", connection=name, page_size=1000))
    if table is None:
        show_list(found, _TABLE_COLUMNS, as_json)
        return
    named = [each for each in found if table in (each.name, _full_name(each))]
    if len(named) != 1:
        from pressrun.definition.problems import quoted, suggestion

        remedy = suggestion(table, map(_full_name, named or found), "List the tables.")
        raise NotFound("TABLE_NOT_FOUND", f"{quoted(table)} is not one table of {name}. {remedy}")
    show(named[0], as_json)


add_delete(app, CONNECTIONS, "Delete a connection and its logins.")
