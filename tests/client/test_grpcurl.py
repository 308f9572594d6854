import json
import os
import re
import subprocess
from pathlib import Path

from pressrun.runtime.home import CLIENT_FILE, read_saved
from tests.support.servers.process import find_programs

PAGE = (Path(__file__).parents[2] / "docs" / "api.md").read_text("utf-8")


def test_the_pages_commands_list_the_api_and_start_a_run(tenant):
    (grpcurl,) = find_programs(["grpcurl"], "conda-forge's grpcurl")
    body = '<parameter name="from" type="DATE"/><query name="q">select :from as day</query>'
    tenant("apply", tenant.report("sales", body))
    address = read_saved(Path(os.environ["PRESSRUN_HOME"], CLIENT_FILE))["address"]
    (script,) = re.findall(r"```sh\n(grpcurl.*?)```", PAGE, re.DOTALL)

    printed = subprocess.check_output(
        ["bash", "-ec", script.replace("127.0.0.1:7710", address)],
        env={**os.environ, "PATH": f"{Path(grpcurl).parent}{os.pathsep}{os.environ['PATH']}"},
        text=True,
    )
    assert "pressrun.api.renderer.v1.RunService\n" in printed
    assert "InternalService" not in printed
    started = json.loads(printed[printed.index('{\n  "id"') :])
    tenant("runs", "watch", started["id"])
    tenant("runs", "download", started["id"])
    assert Path("rows.csv").read_text("utf-8-sig").split() == ["day", "2027-01-01"]
