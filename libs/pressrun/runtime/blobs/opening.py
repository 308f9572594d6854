"""Chooses the blob store from the settings."""

from pressrun.runtime.blobs.interface import Blobs
from pressrun.runtime.blobs.settings import BlobSettings
from pressrun.runtime.settings import Settings


def open_blobs(settings: Settings) -> Blobs:
    """Blocks. A wrong URL or key is raised here. S3 being down is not: it may come up later."""
    # Imported late, so that a process loads only the implementation that it uses.
    if settings.s3_url is None:
        from pressrun.runtime.blobs.folder import FolderBlobs

        return FolderBlobs.open(settings.home / "blobs", settings.blob_grace_seconds)

    from pressrun.runtime.blobs.s3 import S3Blobs

    return S3Blobs.open(settings.s3_url.get_secret_value(), BlobSettings.load())
