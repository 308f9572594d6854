"""Certificates: the authorities that this process trusts, and the one that its server shows."""

import ssl
from pathlib import Path

from pressrun.runtime.errors import InvalidArgument
from pressrun.runtime.settings import TlsSettings, variable

TLS_SCHEME = "tls://"
"""Starts the address of a service that is reached over TLS."""


def authorities() -> bytes | None:
    """As PEM. None stands for the public ones."""
    path = TlsSettings.load().tls_ca_file
    if path is None:
        return None
    client_context()  # gRPC would take any bytes, and then trust nobody.
    return path.read_bytes()


def client_context() -> ssl.SSLContext:
    path = TlsSettings.load().tls_ca_file
    try:
        return ssl.create_default_context(cafile=path)
    except ssl.SSLError:
        raise _bad_file("tls_ca_file", path, "holds no PEM certificate") from None
    except OSError as error:
        raise _unreadable("tls_ca_file", path, error) from None


def server_identity() -> tuple[bytes, bytes] | None:
    """The key and the certificate chain. Checked here, as gRPC would only fail to bind."""
    settings = TlsSettings.load()
    cert_file, key_file = settings.tls_cert_file, settings.tls_key_file
    if cert_file is None:
        if key_file is not None:
            raise _bad_file("tls_key_file", key_file, "needs PRESSRUN_TLS_CERT_FILE")
        return None
    chain = _read("tls_cert_file", cert_file)
    key = _read("tls_key_file", key_file) if key_file else chain
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert_file, key_file, password="")
    except ssl.SSLError:
        problem = (
            "is not a PEM certificate that belongs to the key in PRESSRUN_TLS_KEY_FILE, "
            "or that key has a passphrase"
        )
        raise _bad_file("tls_cert_file", cert_file, problem) from None
    return key, chain


def _read(field: str, path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise _unreadable(field, path, error) from None


def _unreadable(field: str, path: Path | None, error: OSError) -> InvalidArgument:
    return _bad_file(field, path, f"cannot be read: {error.strerror}")


def _bad_file(field: str, path: Path | None, problem: str) -> InvalidArgument:
    return InvalidArgument("BAD_SETTING", f"{variable(field)}: {path} {problem}.")
