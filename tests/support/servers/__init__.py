"""Real servers for tests and benchmarks, each on a free loopback port in a temporary folder.

    with Postgres() as postgres:
        url = postgres.new_database()
        postgres.stop()
        postgres.start()  # the same port and data

Creating one raises `MissingServer`, saying what to install, if its program cannot be found.
"""

from tests.support.servers.mariadb import MariaDB
from tests.support.servers.minio import Minio
from tests.support.servers.nats import Nats
from tests.support.servers.postgres import Postgres
from tests.support.servers.process import MissingServer, Server, free_port

__all__ = ["MariaDB", "Minio", "MissingServer", "Nats", "Postgres", "Server", "free_port"]
