"""The catalog's settings."""

from pydantic import Field, PositiveFloat, PositiveInt

from pressrun.definition.limits import PackageLimits
from pressrun.runtime.settings import Settings


class CatalogSettings(Settings, PackageLimits):
    """Tokens, and what connections may reach."""

    token_days: PositiveFloat = 90
    """How long a token lasts, unless its request says otherwise."""
    max_token_days: PositiveFloat = Field(default=3650, le=36500)
    """The longest lifetime that a token can be given."""
    max_description_characters: PositiveInt = 500
    """The length of a role's or a token's description."""
    connection_sessions: PositiveInt = 8
    """Sessions that may be open on a connection at once, unless it sets `max_sessions`."""
    connection_schemes: str = "postgresql,postgres,mysql,mariadb,sqlite,file,s3"
    """The URL schemes that connections may use, separated by commas."""
    connection_options: str = "sslmode,charset"
    """The query options that connections' URLs may have, separated by commas. Allow one that names
    a local file or loads code only if you trust the administrators of every account."""
    file_roots: str = ""
    """The folders below which the first account's SQLite and file connections may read, separated
    as in `PATH`. A relative path in a URL starts at the first. Under `up`: the current folder."""
    account_file_roots: dict[str, str] = Field(default_factory=dict)
    """Other accounts' roots, as JSON by account name: `{"acme": "/srv/acme:/mnt/acme"}`."""
