"""`accounts`."""

from typing import Annotated

import typer

from pressrun_cli.calls import Service
from pressrun_cli.commands.options import AsJson
from pressrun_cli.commands.standard import add_list, group
from pressrun_cli.output import confirm_done

ACCOUNTS = Service("catalog", "Account")

app = group("Accounts: the installation's tenants.")

add_list(app, ACCOUNTS, {"name": "name", "created": "create_time"})


@app.command()
def create(
    name: str,
    administrator: Annotated[str, typer.Option(help="Its first administrator's name.")] = "admin",
    as_json: AsJson = False,
) -> None:
    """Create an account, and print its administrator's token.

    The token is not shown again, and is the only way into the account.
    """
    made = ACCOUNTS.call("CreateAccount", account={"name": name}, administrator=administrator)
    confirm_done(made, made.token, as_json)
