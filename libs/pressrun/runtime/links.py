"""Addresses of runs and outputs, as replies and notifications give them."""

from urllib.parse import quote

from pressrun.runtime.settings import Settings


def run_link(settings: Settings, run_id: str) -> str:
    """Only a path, if the public address is not set."""
    return f"{(settings.public_url or '').rstrip('/')}/runs/{run_id}"


def output_link(settings: Settings, run_id: str, name: str, extension: str) -> str:
    return f"{run_link(settings, run_id)}/outputs/{quote(name, safe='')}.{extension}"
