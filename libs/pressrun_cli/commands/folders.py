"""`folders`."""

from pressrun_cli.commands.options import AsJson
from pressrun_cli.commands.principals import Roles
from pressrun_cli.commands.standard import add_delete, add_get, add_list, group
from pressrun_cli.output import confirm_done
from pressrun_cli.resources.kinds import FOLDERS

app = group("Folders, which limit FILE outputs to some roles.")

add_list(app, FOLDERS, {"name": "name", "roles": "roles"})
add_get(app, FOLDERS)


@app.command()
def create(name: str, roles: Roles = None, as_json: AsJson = False) -> None:
    """Create a folder that these roles may save in and read."""
    confirm_done(FOLDERS.create(name=name, roles=roles), f"Folder {name}: created", as_json)


add_delete(app, FOLDERS, "Delete a folder that holds no outputs.")
