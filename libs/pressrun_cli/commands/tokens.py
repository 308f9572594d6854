"""`tokens`."""

from typing import Annotated

import typer

app = typer.Typer(help="Tokens, which authenticate principals.", no_args_is_help=True)


@app.command()
def create(
    principal: str,
    days: Annotated[
        int | None, typer.Option(min=1, max=36500, help="How long it lasts. Default: 90.")
    ] = None,
    description: Annotated[str, typer.Option(help="What it is for.")] = "",
) -> None:
    """Print a new token for a principal. It is not shown again."""
    from datetime import timedelta

    from pressrun.api.catalog.v1.token_pb2 import CreateTokenRequest
    from pressrun.api.catalog.v1.token_pb2_grpc import TokenServiceStub
    from pressrun.client import Client

    request = CreateTokenRequest(principal=principal, description=description)
    if days:
        request.ttl.FromTimedelta(timedelta(days=days))
    with Client() as client:
        print(TokenServiceStub(client.channel).CreateToken(request).secret)
