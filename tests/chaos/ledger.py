"""The source: accounts that a writer keeps changing, and a model of every state that they had.

Transaction n stamps the rows that it writes with the version n. A result's highest version thus
names the one state that it must equal, and a lost, doubled, stale or torn row shows.
"""

import hashlib
import random
from bisect import bisect
from dataclasses import dataclass
from decimal import Decimal

import psycopg

from pressrun.runtime.clock import utc_now

ACCOUNTS = 2000
BRANCHES = 8
APPLICATION = "chaos"

_SCHEMA = f"""
create table accounts (
    id bigint primary key, balance numeric(12,2), version bigint, changed timestamptz
);
create index on accounts (changed);
insert into accounts
select n, 100, 0, now() - n * interval '1 hour' from generate_series(1, {ACCOUNTS}) n;
create table journal (version bigint primary key, changed timestamptz);
insert into journal select -n, now() - n * interval '1 hour' from generate_series(1, 100) n;
analyze
"""
_SAVE = """
insert into accounts values (%s, %s, %s, now()) on conflict (id) do update
set balance = excluded.balance, version = excluded.version, changed = excluded.changed
"""


@dataclass(frozen=True)
class State:
    digest: int
    totals: tuple
    """The balance of each branch."""


class Model:
    def __init__(self, seed):
        self._random = random.Random(seed)
        self.rows = {id_: (id_, Decimal(100), 0) for id_ in range(1, ACCOUNTS + 1)}
        totals = (Decimal(100) * ACCOUNTS / BRANCHES,) * BRANCHES
        self.states = [State(sum(map(_digest, self.rows.values())), totals)]
        """By version."""
        self.commit_times = []
        """When each version after 0 was known to be committed."""

    def version_at(self, time):
        return bisect(self.commit_times, time)

    def advance(self):
        """Move money between two accounts. Returns the rows to save, and the ids to delete."""
        version = len(self.states)
        payer, payee = self._random.sample(list(self.rows.values()), 2)
        amount = Decimal(self._random.randrange(1, 5000)) / 100
        # Every fifth payer moves to a new account, so that keys come and go.
        payer_id = payer[0] if version % 5 else ACCOUNTS + version
        saved = [(payer_id, payer[1] - amount, version), (payee[0], payee[1] + amount, version)]
        digest, totals = self.states[-1].digest, list(self.states[-1].totals)
        for sign, row in ((-1, payer), (-1, payee), (1, saved[0]), (1, saved[1])):
            digest += sign * _digest(row)
            totals[row[0] % BRANCHES] += sign * row[1]
        del self.rows[payer[0]]
        self.rows.update({row[0]: row for row in saved})
        self.states.append(State(digest, tuple(totals)))
        return saved, [] if payer_id == payer[0] else [payer[0]]

    def version_of_accounts(self, rows):
        """Takes dicts of values or of text. Raises `Wrong` unless they are one whole state."""
        rows = [(int(row["id"]), Decimal(row["balance"]), int(row["version"])) for row in rows]
        version = max((row[2] for row in rows), default=0)
        if sum(map(_digest, rows)) != self._state(version).digest:
            total = sum(row[1] for row in rows)
            raise Wrong(f"{len(rows)} rows that add up to {total} are not version {version}")
        return version

    def version_of_branches(self, rows):
        version = max((int(row["version"]) for row in rows), default=0)
        totals = sorted((int(row["branch"]), Decimal(row["total"])) for row in rows)
        if totals != list(enumerate(self._state(version).totals)):
            raise Wrong(f"the totals of {len(rows)} branches are not version {version}")
        return version

    def _state(self, version):
        if version >= len(self.states):
            raise Wrong(f"version {version} was never written")
        return self.states[version]


class Wrong(Exception):
    """A result is not what the source held."""


class Ledger:
    def __init__(self, url, seed):
        self.url = url
        self.model = Model(seed)
        self.committed = 0
        """The newest version that the source is known to hold."""
        self._change = None
        self._connection = connect(url)
        self._connection.execute(_SCHEMA)
        self._connection.execute("create database mart")

    def write(self):
        """Commit the next transaction, or the last one again if its outcome is unknown."""
        saved, deleted = self._change = self._change or self.model.advance()
        version = self.committed + 1
        if self._connection.closed:
            self._connection = connect(self.url)
        with self._connection.transaction(), self._connection.cursor() as cursor:
            entry = "insert into journal values (%s, now()) on conflict do nothing"
            if cursor.execute(entry, [version]).rowcount:
                cursor.executemany(_SAVE, saved)
                cursor.execute("delete from accounts where id = any(%s)", [deleted])
        self.committed, self._change = version, None
        self.model.commit_times.append(utc_now())

    def close(self):
        self._connection.close()


def connect(url):
    return psycopg.connect(url, autocommit=True, application_name=APPLICATION, connect_timeout=10)


def _digest(row):
    text = f"{row[0]} {row[1].normalize():f} {row[2]}"
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
