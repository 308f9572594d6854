"""Where a client finds the services, and its token."""

from typing import Self

from pydantic import SecretStr

from pressrun.runtime.home import CLIENT_FILE, read_saved
from pressrun.runtime.settings import SERVICES, AddressSettings

_THIS_MACHINE = ("127.0.0.1", "localhost", "[::1]")


class ClientSettings(AddressSettings):
    """What the commands and the Python client read."""

    token: SecretStr | None = None
    """Authenticates the commands and the client. Defaults to what `up` saved in the home."""

    def with_saved(self) -> Self:
        """Filled in from the home. The saved token is never sent to another machine."""
        if self.address and self.token:
            return self
        saved = read_saved(self.home / CLIENT_FILE)
        filled = self.model_copy(update={"address": self.address or saved.get("address")})
        hosts = {filled.address_of(service).rpartition(":")[0] for service in SERVICES}
        ours = {*_THIS_MACHINE, saved.get("address", "").rpartition(":")[0]}
        if self.token or "token" not in saved or not hosts <= ours:
            return filled
        return filled.model_copy(update={"token": SecretStr(saved["token"])})
