"""Source databases to fill through their own drivers and read through ours."""

import sqlite3
from contextlib import closing

import psycopg
import pytest

from tests.sources.databases import Database


@pytest.fixture
async def pg(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        database = Database("postgres", postgres_url, connection)
        yield database
        await database.sources.close()


@pytest.fixture
def maria(mariadb, mariadb_url):
    with mariadb.connect(mariadb_url.rpartition("/")[2]) as connection:
        yield Database("mariadb", mariadb_url, connection)


@pytest.fixture
def lite(tmp_path):
    path = tmp_path / "shop.sqlite"
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("pragma synchronous = off")
        yield Database("sqlite", f"sqlite:///{path}", connection)


@pytest.fixture
def other(pg):
    return Database("other", pg.url.replace("postgresql", "otherdb"), pg.connection)


@pytest.fixture(params=["pg", "maria", "lite"])
def db(request):
    """Each database that can be read in ranges."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["pg", "maria", "lite", "other"])
def any_db(request):
    return request.getfixturevalue(request.param)
