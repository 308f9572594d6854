"""Where a client finds the services, and its token."""

from typing import Self

from pydantic import PositiveFloat, SecretStr

from pressrun.runtime.errors import InvalidArgument
from pressrun.runtime.home import CLIENT_FILE, read_saved
from pressrun.runtime.settings import SERVICES, AddressSettings

_THIS_MACHINE = ("127.0.0.1", "localhost", "[::1]")


class ClientSettings(AddressSettings):
    """What the commands and the Python client read."""

    token: SecretStr | None = None
    """Authenticates the commands and the client. Defaults to what `up` saved in the home."""
    client_call_seconds: PositiveFloat = 65
    """How long a client waits for an answer. Keep it a little over `PRESSRUN_RPC_SECONDS`."""
    client_outage_seconds: PositiveFloat = 60
    """How long a client that waits for a run or a refresh bears with a server that is away."""

    @classmethod
    def given(cls, address: str | None, token: str | None) -> Self:
        """What the caller gave, else the environment, else the home."""
        given = {"address": address, "token": token}
        # An empty token is a mistake of the caller's, and must not become the administrator's.
        settings = cls.load(**{name: value for name, value in given.items() if value is not None})
        return settings._with_saved()

    def addresses(self) -> dict[str, str]:
        return {service: self.address_of(service) for service in SERVICES}

    def token_text(self) -> str:
        token = self.token.get_secret_value().strip() if self.token else ""
        if not (token.isascii() and token.isprintable()):
            raise InvalidArgument("BAD_TOKEN", "PRESSRUN_TOKEN holds characters that no token has.")
        return token

    def _with_saved(self) -> Self:
        """Filled in from the home. The saved token is never sent to another machine."""
        if self.address and self.token is not None:
            return self
        saved = read_saved(self.home / CLIENT_FILE)
        filled = self.model_copy(update={"address": self.address or saved.get("address")})
        hosts = {address.rpartition(":")[0] for address in filled.addresses().values()}
        ours = {*_THIS_MACHINE, saved.get("address", "").rpartition(":")[0]}
        if self.token is not None or "token" not in saved or not hosts <= ours:
            return filled
        return filled.model_copy(update={"token": SecretStr(saved["token"])})
