from dataclasses import dataclass
from pathlib import Path

import pytest
import trustme


@dataclass
class Authority:
    """A private certificate authority, with its files in a folder."""

    folder: Path

    def __post_init__(self):
        self.folder.mkdir()
        self._ca = trustme.CA()
        self.file = self.folder / "authority.pem"
        self._ca.cert_pem.write_to_path(self.file)

    def issue(self, name="127.0.0.1", **lifetime):
        """The files of a certificate and its key."""
        issued = self._ca.issue_cert(name, **lifetime)
        cert, key = self.folder / f"{name}.crt", self.folder / f"{name}.key"
        issued.cert_chain_pems[0].write_to_path(cert)
        issued.private_key_pem.write_to_path(key)
        return cert, key

    def environment(self, name="127.0.0.1", **lifetime):
        cert, key = self.issue(name, **lifetime)
        files = {"CA": self.file, "CERT": cert, "KEY": key}
        return {f"PRESSRUN_TLS_{kind}_FILE": str(path) for kind, path in files.items()}


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "authority")


@pytest.fixture
def set_environment(monkeypatch):
    def set_all(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_all
