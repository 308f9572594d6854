"""Password hashes. Each takes a noticeable time on purpose, so keep these off the event loop."""

import hashlib
import hmac
import secrets
import unicodedata

from pressrun.runtime.errors import InvalidArgument
from pressrun.runtime.settings import variable
from pressrun_catalog.settings import CatalogSettings

_BLOCK_SIZE = 8
_PASSES = 3


def check_length(password: str, settings: CatalogSettings) -> None:
    if len(password) < settings.min_password_characters:
        raise InvalidArgument(
            "PASSWORD_TOO_SHORT",
            f"A password needs at least {settings.min_password_characters} characters "
            f"({variable('min_password_characters')}). Choose a longer one.",
        )
    if len(password) > settings.max_password_characters:
        raise InvalidArgument(
            "PASSWORD_TOO_LONG",
            f"A password can have at most {settings.max_password_characters} characters "
            f"({variable('max_password_characters')}). Choose a shorter one.",
        )


def hashed(password: str, cost: int) -> str:
    """It holds its own cost and salt, so it stays valid when the setting changes."""
    return _scrypt(password, cost, secrets.token_hex(16))


def matches(password: str, stored: str | None, cost: int) -> bool:
    """Takes as long with no hash as with one of this cost, so that time tells of no user."""
    if stored is None:
        hashed(password, cost)
        return False
    _, stored_cost, salt, _ = stored.split("$")
    return hmac.compare_digest(_scrypt(password, int(stored_cost), salt), stored)


def _scrypt(password: str, cost: int, salt: str) -> str:
    # Keyboards differ in whether "é" is one character or two.
    typed = unicodedata.normalize("NFC", password).encode()
    memory = 128 * _BLOCK_SIZE * 2**cost
    key = hashlib.scrypt(
        typed, salt=salt.encode(), n=2**cost, r=_BLOCK_SIZE, p=_PASSES, maxmem=2 * memory
    )
    return f"scrypt${cost}${salt}${key.hex()}"
