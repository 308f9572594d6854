import httpx
import pytest

from pressrun.runtime.errors import FailedPrecondition
from pressrun_cli.hosting.console import console_socket
from tests.support.deployment import Deployment
from tests.support.servers import free_port

HOST = "127.0.0.1"


def port_taken(home, api_port, asked=None):
    with console_socket(home, HOST, api_port, asked) as listener:
        return listener.getsockname()[1]


def test_the_console_keeps_its_port_unless_something_else_needs_it(tmp_path):
    api_port, kept = free_port(), free_port()
    assert port_taken(tmp_path, api_port) != api_port + 1
    (tmp_path / "console.json").write_text(f'{{"port": "{kept}"}}')
    with console_socket(tmp_path, HOST, api_port, None) as held:
        assert held.getsockname()[1] == kept
        with pytest.raises(FailedPrecondition, match="Cannot listen"):
            port_taken(tmp_path, api_port, asked=kept)
        moved = port_taken(tmp_path, api_port)
    assert moved != kept
    assert port_taken(tmp_path, api_port=moved) != moved


def test_links_of_up_lead_to_its_console(operator):
    operator("principals", "create", "invited-to-console")
    link = operator("principals", "invite", "invited-to-console").out.strip()
    assert "Set your password" in httpx.get(link, trust_env=False, timeout=60).text


def test_serve_console_is_healthy_by_itself_and_stops_cleanly(tmp_path):
    listen = f"{HOST}:{free_port()}"
    with Deployment(tmp_path / "work", service_token="a-service-token") as deployment:
        deployment.start({"console": ["serve", "console", "--listen", listen]})
        assert httpx.get(f"http://{listen}/healthz", trust_env=False, timeout=60).text == "ok\n"
        assert deployment.stop("console") == [0]
