"""Traefik as the cluster's front door, with the configuration that is deployed."""

import signal
from collections.abc import Mapping
from pathlib import Path

import urllib3
import yaml

from tests.support.servers.process import Server, find_programs, free_port

_DEPLOYED = Path(__file__).parents[3] / "deploy" / "kubernetes" / "front-door"


class FrontDoor(Server):
    """`environment` has the services' addresses, and for TLS, the certificates' files."""

    _stop_signal = signal.SIGKILL  # a polite stop waits for idle connections

    def __init__(self, environment: Mapping[str, str], port: int | None = None) -> None:
        super().__init__()
        [self._program] = find_programs(["traefik"], "Traefik (conda-forge: traefik)")
        self.port = port or self.port
        self._health = f"{self.host}:{free_port()}"
        self._settings = environment

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"

    def _initialize(self) -> None:
        config = yaml.safe_load((_DEPLOYED / "traefik.yaml").read_text())
        config["entryPoints"]["grpc"]["address"] = self.address
        config["entryPoints"]["health"]["address"] = self._health
        config["providers"]["file"]["filename"] = str(_DEPLOYED / "routes.yaml")
        (self.folder / "traefik.yaml").write_text(yaml.safe_dump(config))

    def _command(self) -> list[str]:
        return [self._program, f"--configFile={self.folder / 'traefik.yaml'}"]

    def _environment(self) -> dict[str, str]:
        return dict(self._settings)

    def _answers(self) -> bool:
        try:
            ping = urllib3.request("GET", f"http://{self._health}/ping", retries=False, timeout=2)
        except urllib3.exceptions.HTTPError:
            return False
        return ping.status == 200
