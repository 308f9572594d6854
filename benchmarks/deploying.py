"""Pressrun and its servers, started on loopback for one suite."""

import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg


@contextmanager
def deployed(profile: str, **options: object):
    """A `Deployment`, whose `servers` are those of the cluster profile, by name."""
    # Imported here, so that it does not count towards the memory of contenders.
    from tests.support import deployment
    from tests.support.servers import Minio, Nats, Postgres

    options = {"refresh_cooldown_seconds": 0, **options}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()), "project")
        servers = {}
        if profile == "embedded":
            started = deployment.embedded(folder, **options)
        else:
            state, bus, blobs = map(stack.enter_context, (Postgres(durable=True), Nats(), Minio()))
            servers = {"state database": state, "NATS": bus, "MinIO": blobs}
            urls = state.new_database(), bus.url, blobs.new_bucket()
            started = deployment.cluster(folder, *urls, **options)
        pressrun = stack.enter_context(started)
        pressrun.servers = servers
        yield pressrun


def execute(url: str, *statements: str) -> None:
    with psycopg.connect(url, autocommit=True) as connection:
        for statement in statements:
            connection.execute(statement)
