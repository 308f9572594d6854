"""A MinIO server, for S3."""

import signal
import uuid

import minio
import urllib3

from tests.support.servers.process import Server, find_programs


class Minio(Server):
    access_key = "pressrun"
    secret_key = "minio-test-secret"
    _stop_signal = signal.SIGKILL  # a polite stop waits seconds for idle connections

    def __init__(self) -> None:
        super().__init__()
        [self._program] = find_programs(["minio"], "MinIO (conda-forge: minio-server)")

    def client(self) -> minio.Minio:
        return minio.Minio(
            f"{self.host}:{self.port}",
            access_key=self.access_key,
            secret_key=self.secret_key,
            secure=False,
        )

    def url(self, bucket: str) -> str:
        return f"http://{self.access_key}:{self.secret_key}@{self.host}:{self.port}/{bucket}"

    def new_bucket(self) -> str:
        """A new, empty bucket, as a value for `PRESSRUN_S3_URL`."""
        name = f"test-{uuid.uuid4().hex[:12]}"
        self.client().make_bucket(bucket_name=name)
        return self.url(name)

    def _initialize(self) -> None:
        self.data.mkdir()

    def _command(self) -> list[str]:
        address = f"--address={self.host}:{self.port}"
        certificates = f"--certs-dir={self.folder / 'certs'}"
        return [self._program, "server", "--quiet", address, certificates, str(self.data)]

    def _environment(self) -> dict[str, str]:
        return {
            "HOME": str(self.folder),
            "MINIO_ROOT_USER": self.access_key,
            "MINIO_ROOT_PASSWORD": self.secret_key,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",  # or it asks its maker's site for a newer release
        }

    def _answers(self) -> bool:
        health = f"http://{self.host}:{self.port}/minio/health/cluster"
        try:
            return urllib3.request("GET", health, retries=False, timeout=2).status == 200
        except urllib3.exceptions.HTTPError:
            return False
