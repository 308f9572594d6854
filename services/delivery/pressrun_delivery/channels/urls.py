"""Recipients' URLs. All but the scheme, host and port is treated as a secret."""

import httpx

from pressrun.runtime.errors import InvalidArgument
from pressrun_delivery.channels.interface import HIDDEN

_PORTS = range(1, 2**16)


def settled(written: str, before: str) -> str:
    """A URL as a reply showed it stands for the stored one."""
    written = written.strip()
    if before and written == shown(before):
        return before
    if HIDDEN in written:
        raise InvalidArgument(
            "SECRET_HIDDEN", f"The url has {HIDDEN} in place of a part. Give it in full."
        )
    if not _is_web_address(written):
        raise InvalidArgument(
            "BAD_URL", "The url must look like https://hooks.example.com/reports, with no spaces."
        )
    return written


def shown(address: str) -> str:
    url = httpx.URL(address)
    login = f"{HIDDEN}@" if url.userinfo else ""
    rest = "" if url.raw_path == b"/" else f"/{HIDDEN}"
    return f"{url.scheme}://{login}{url.netloc.decode()}{rest}"


def _is_web_address(written: str) -> bool:
    try:
        url = httpx.URL(written)
        # As the resolver will, which refuses empty and overlong labels.
        host = url.host and url.raw_host.decode().encode("idna")
    except (httpx.InvalidURL, ValueError):
        return False
    has_port = url.port is None or url.port in _PORTS
    return url.scheme in ("http", "https") and bool(host) and has_port and " " not in written
