"""Claims: the right to work on a row, held under a token for the length of a lease.

They fit any table with an `id` and `claim_columns()`. A holder guards each of its changes with
`held_by`, so that one which lost its claim changes nothing.
"""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, Table, Text, and_, update

from pressrun.runtime.ids import new_id
from pressrun.runtime.state.columns import Instant

UNCLAIMED = {"claim_token": None, "lease_end_time": None}
"""The values that end a claim."""
_NEVER = datetime.fromtimestamp(0, UTC)


def claim_columns() -> tuple[Column[Any], Column[Any]]:
    return Column("claim_token", Text), Column("lease_end_time", Instant)


def held_by(table: Table, row_id: str, token: str) -> ColumnElement[bool]:
    return and_(table.c.id == row_id, table.c.claim_token == token)


def lapsed(table: Table, now: datetime) -> ColumnElement[bool]:
    """Claimed, by a holder that has stopped renewing."""
    return table.c.lease_end_time <= now


def at_second_look(
    reclaim_lapsed: Callable[[datetime], Awaitable[object]],
) -> Callable[[datetime], Awaitable[int]]:
    """A loop's step that reclaims only what had lapsed by its last look, if that one succeeded.

    Nobody can renew while a service or its state is away. When they are back every lease may be
    over, and the time between two looks lets the living holders speak up.
    """
    last_look_time = _NEVER

    async def look(now: datetime) -> int:
        nonlocal last_look_time
        before, last_look_time = last_look_time, _NEVER
        await reclaim_lapsed(before)
        last_look_time = now
        return 0

    return look


def claim_if(
    tx: Connection,
    table: Table,
    row_id: str,
    guard: ColumnElement[bool],
    now: datetime,
    lease_seconds: float,
    **values: object,
) -> str | None:
    """Claim the row and set `values`, if `guard` holds. Returns the token."""
    token = new_id()
    changed = tx.execute(
        update(table)
        .where(table.c.id == row_id, guard)
        .values(claim_token=token, lease_end_time=now + timedelta(seconds=lease_seconds), **values)
    )
    return token if changed.rowcount == 1 else None


def renew_if_held(
    tx: Connection,
    table: Table,
    row_id: str,
    token: str,
    now: datetime,
    lease_seconds: float,
    **values: object,
) -> bool:
    changed = tx.execute(
        update(table)
        .where(held_by(table, row_id, token))
        .values(lease_end_time=now + timedelta(seconds=lease_seconds), **values)
    )
    return changed.rowcount == 1
