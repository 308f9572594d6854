"""Backup and restore, with the very commands of docs/production.md."""

import asyncio
import io
import os
import re
import shutil
import subprocess
from pathlib import Path

from pressrun.client import Client
from tests.operations.shop import ROWS, SETTINGS, fill, outputs_of
from tests.operations.watching import scrape
from tests.support.deployment import Deployment, embedded
from tests.support.servers import Nats, free_port
from tests.support.stack import running_stack

MANUAL = Path(__file__).parents[2] / "docs" / "production.md"


def follow(heading, block, folder, **environment):
    section = MANUAL.read_text().partition(f"\n### {heading}\n")[2]
    commands = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)[block]
    subprocess.run(["sh", "-ec", commands], cwd=folder, env=os.environ | environment, check=True)


def check(client, old_run, *unfinished):
    """A new run needs the stored view, and the secret key for its connection."""
    for run_id in (old_run, *unfinished, client.start("sales").id):
        assert outputs_of(client.get_run(run_id).wait(timeout=120)) == [ROWS, ROWS]


def test_embedded_over_tls_with_one_port_for_metrics(tmp_path, authority, set_environment):
    set_environment({"PRESSRUN_TLS_CA_FILE": authority.file})  # For this process's own client.
    cert, key = authority.issue()
    files = {"tls_ca_file": authority.file, "tls_cert_file": cert, "tls_key_file": key}
    metrics = f"127.0.0.1:{free_port()}"
    with embedded(tmp_path / "work", 1, metrics_address=metrics, **files, **SETTINGS) as pressrun:
        old_run = fill(pressrun)
        assert outputs_of(pressrun.client().get_run(old_run)) == [ROWS, ROWS]
        assert scrape(metrics)["pressrun_runs_total{succeeded}"] == 1
        assert "serving at tls://127.0.0.1:" in pressrun.command("doctor").stdout

        unfinished = pressrun.client().start("sales").id
        assert pressrun.stop("up") == [0]
        home = pressrun.environment["PRESSRUN_HOME"]
        follow("Embedded", 0, tmp_path, PRESSRUN_HOME=home)
        shutil.rmtree(home)
        follow("Embedded", 1, tmp_path, PRESSRUN_HOME=str(tmp_path / "elsewhere"))
        pressrun.configure(home=tmp_path / "elsewhere")
        pressrun.start({"up": ["up", "--port", 0, "--workers", 1]})
        check(pressrun.client(), old_run, unfinished)


def copy_bucket(minio, source_url, target_url):
    s3, source, target = minio.client(), *(u.rpartition("/")[2] for u in (source_url, target_url))
    for each in s3.list_objects(source, recursive=True):
        data = s3.get_object(source, each.object_name).read()
        s3.put_object(target, each.object_name, io.BytesIO(data), len(data))


async def test_cluster_while_it_runs(tmp_path, postgres, minio, nats_url):
    old = {"database_url": postgres.new_database(), "s3_url": minio.new_bucket()}
    new = {"database_url": postgres.new_database(), "s3_url": minio.new_bucket()}
    common = {**SETTINGS, "republish_seconds": 1, "lease_seconds": 10}

    async with running_stack(tmp_path, workers=[], nats_url=nats_url, **old, **common) as stack:
        with Deployment(stack.files, address=stack.host.address, token=stack.admin_token) as user:
            async with stack.worker("refresher"), stack.worker("renderer"):
                old_run = await asyncio.to_thread(fill, user)
            unfinished = await asyncio.to_thread(user.client().start, "sales")
        source = {"PRESSRUN_DATABASE_URL": old["database_url"]}
        await asyncio.to_thread(follow, "Cluster", 0, tmp_path, **source)
        copy_bucket(minio, old["s3_url"], new["s3_url"])

    follow("Cluster", 1, tmp_path, PRESSRUN_DATABASE_URL=new["database_url"])
    with Nats() as empty:
        async with running_stack(tmp_path, nats_url=empty.url, **new, **common) as stack:
            with Client(stack.host.address, stack.admin_token) as client:
                await asyncio.to_thread(check, client, old_run, unfinished.id)
