"""Takes `PRESSRUN_NATS_URL` apart."""

from dataclasses import dataclass, field
from typing import Self
from urllib.parse import unquote, urlsplit

from pressrun.runtime.errors import InvalidArgument

_DEFAULT_PORT = 4222


@dataclass(frozen=True)
class NatsAddress:
    servers: tuple[str, ...]
    """URLs without credentials, safe to show."""
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return ", ".join(self.servers)

    @classmethod
    def parse(cls, text: str) -> Self:
        """One URL, or a cluster's with commas between. The first one's credentials serve all."""
        urls = [url.strip() for url in text.split(",")]
        try:
            servers = tuple(_server(url) for url in urls)
        except ValueError:
            # Neither the URL nor the cause is shown: both can hold the password.
            raise InvalidArgument(
                "BAD_SETTING",
                "PRESSRUN_NATS_URL must look like nats://host:4222 or tls://USER:PASSWORD@host, "
                "with any of `/ ? # , @` in the password percent-encoded.",
            ) from None
        first = urlsplit(urls[0])
        name = unquote(first.username or "") or None
        if first.password is None:
            return cls(servers, token=name)
        return cls(servers, user=name, password=unquote(first.password))


def _server(url: str) -> str:
    parts = urlsplit(url)
    has_more = parts.path.strip("/") or parts.query or parts.fragment
    if parts.scheme not in ("nats", "tls") or not parts.hostname or has_more:
        raise ValueError("not a NATS URL")
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    return f"{parts.scheme}://{host}:{parts.port or _DEFAULT_PORT}"
