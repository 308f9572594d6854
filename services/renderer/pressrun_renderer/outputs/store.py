"""Rows of outputs. A run's outputs are published together, or not at all."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection, Row, delete, insert, select

from pressrun.api.renderer.v1.run_pb2 import Output
from pressrun.runtime.ids import new_id
from pressrun_renderer.folders import store as folders
from pressrun_renderer.tables import output_pieces, outputs, sweeps


def publish(tx: Connection, run: Row[Any], claim_token: str, made: Sequence[Output]) -> None:
    folder_ids = {name: folders.get(tx, run.account_id, name).id for name in run.run_order.folders}
    rows = [
        {
            "run_id": run.id,
            "position": position,
            "claim_token": claim_token,
            "folder_id": folder_ids.get(output.folder),
            "output": output,
        }
        for position, output in enumerate(made)
    ]
    tx.execute(insert(outputs), rows)


def drop_all(tx: Connection, run: Row[Any], now: datetime, grace_seconds: float) -> None:
    tx.execute(delete(outputs).where(outputs.c.run_id == run.id))
    drop_unpublished(tx, run, now, grace_seconds)


def drop_unpublished(tx: Connection, run: Row[Any], now: datetime, grace_seconds: float) -> None:
    """Remove the bytes that no output names: pieces at once, and blobs after their grace."""
    published = select(outputs.c.claim_token).where(outputs.c.run_id == run.id)
    tx.execute(
        delete(output_pieces).where(
            output_pieces.c.run_id == run.id, output_pieces.c.claim_token.not_in(published)
        )
    )
    if run.run_order.writes_files:
        due_time = now + timedelta(seconds=grace_seconds)
        sweep = {"id": new_id(), "run_id": run.id, "due_time": due_time, "end_time": now}
        tx.execute(insert(sweeps), sweep)
