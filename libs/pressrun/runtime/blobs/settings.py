"""The blob store's limits."""

from pydantic import PositiveFloat, PositiveInt

from pressrun.runtime.settings import SettingsGroup


class BlobSettings(SettingsGroup):
    s3_connect_seconds: PositiveFloat = 5
    """How long connecting to S3, or sending it one piece of a request, may take."""
    s3_read_seconds: PositiveFloat = 30
    """How long S3 may stay silent during an answer."""
    s3_attempts: PositiveInt = 3
    """How often a request to S3 is tried before the store counts as down."""
