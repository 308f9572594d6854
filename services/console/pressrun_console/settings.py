"""The console's settings."""

from urllib.parse import urlsplit

from pydantic import PositiveFloat, PositiveInt

from pressrun.runtime.settings import Settings

CONSOLE_PORT = 7711


class ConsoleSettings(Settings):
    """The web console."""

    console_token_hours: PositiveFloat = 12
    """How long someone who signed in to the console with a token stays signed in."""
    console_tokens_per_minute: PositiveInt = 10
    """Wrong tokens that one address may give a console process in a minute, before it must wait."""
    console_proxies: str = "127.0.0.1,::1"
    """Addresses and networks of proxies whose `X-Forwarded-For` and `-Proto` are believed."""
    console_form_bytes: PositiveInt = 4 * 2**20
    """The largest form that the console takes."""
    console_page_size: PositiveInt = 50
    """Cards, rows or entries on one page of the console."""

    @property
    def root(self) -> str:
        """The path below which a proxy serves the console, without a slash at its end."""
        return urlsplit(self.public_url or "").path.rstrip("/")
