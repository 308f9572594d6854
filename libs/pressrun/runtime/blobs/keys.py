"""The keys that every store accepts: those that mean the same to S3 and to a file system."""

import re

from pressrun.runtime.errors import DataLoss, InvalidArgument

_MAX_KEY_BYTES = 768  # S3 allows 1,024, with the store's own prefix
_MAX_PART_BYTES = 255
# A leading dot is kept for a store's own files, and `C:` would leave the folder on Windows.
_FORBIDDEN = re.compile(r"^\.|^[A-Za-z]:|[\\\x00-\x1f\x7f\ud800-\udfff]")


def check_key(key: str) -> None:
    if _FORBIDDEN.search(key) or not _has_plain_parts(key):
        raise InvalidArgument(
            "BAD_BLOB_KEY",
            f"{key!r} cannot name a blob. Use a relative path with no empty, `.` or `..` part, no "
            f"leading dot, backslash or control character, and at most {_MAX_PART_BYTES} bytes in "
            f"a part and {_MAX_KEY_BYTES} in all.",
        )


def check_prefix(prefix: str) -> None:
    if not prefix.endswith("/"):
        raise InvalidArgument("BAD_BLOB_KEY", f"The prefix {prefix!r} must end in a slash.")
    check_key(prefix.removesuffix("/"))


def missing_blob(key: str) -> DataLoss:
    return DataLoss(
        "BLOB_MISSING",
        f"The stored file {key} is missing. Check that every service uses the same "
        "PRESSRUN_S3_URL or PRESSRUN_HOME, or else restore it from a backup.",
    )


def _has_plain_parts(key: str) -> bool:
    encoded = key.encode()
    return len(encoded) <= _MAX_KEY_BYTES and all(
        part not in (b"", b".", b"..") and len(part) <= _MAX_PART_BYTES
        for part in encoded.split(b"/")
    )
