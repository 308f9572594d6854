"""Whose certificates are trusted."""

import ssl
from pathlib import Path

from pressrun.runtime.errors import InvalidArgument
from pressrun.runtime.settings import variable
from pressrun_delivery.channels.interface import Undeliverable


def tls_context(ca_file: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if ca_file:
        try:
            context.load_verify_locations(ca_file)
        except OSError:
            raise InvalidArgument(
                "BAD_SETTING",
                f"{variable('delivery_ca_file')}: {ca_file} cannot be read as PEM certificates.",
            ) from None
    return context


def refuse_if_untrusted(error: BaseException | None, host: str) -> None:
    """Libraries wrap a certificate's rejection in errors of their own."""
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    if isinstance(error, ssl.SSLCertVerificationError):
        raise Undeliverable(
            "CERTIFICATE_NOT_TRUSTED",
            f"The certificate of {host} is not trusted: {error.verify_message.rstrip('.')}. For a "
            f"private authority, set {variable('delivery_ca_file')}.",
        ) from None
