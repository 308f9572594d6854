"""Removing rows that have been kept for long enough, a bounded number at a time."""

from sqlalchemy import ColumnElement, Connection, Table, delete, select


def delete_old(tx: Connection, table: Table, is_old: ColumnElement[bool], limit: int = 1000) -> int:
    """Returns how many went. The table's primary key must be one column."""
    (key,) = table.primary_key
    some = select(key).where(is_old).limit(limit)
    # Asked twice, to spare a row that another transaction brings back to life meanwhile.
    return tx.execute(delete(table).where(key.in_(some), is_old)).rowcount
