"""Removes history once it has been kept for long enough."""

from datetime import datetime, timedelta

from sqlalchemy import Connection, delete, or_, select

from pressrun_catalog.settings import CatalogSettings
from pressrun_catalog.tables import audit_entries, invitations, sign_in_failures, tokens


def remove_old(tx: Connection, now: datetime, settings: CatalogSettings, limit: int = 1000) -> int:
    """At most `limit` rows of each table. Returns how many went."""
    ended = now - timedelta(days=settings.token_retention_days)
    audited = now - timedelta(days=settings.audit_retention_days)
    failed = now - timedelta(hours=settings.sign_in_failure_hours)
    removed = 0
    for table, is_old in (
        (audit_entries, audit_entries.c.time < audited),
        (tokens, or_(tokens.c.expire_time < ended, tokens.c.revoke_time < ended)),
        (invitations, invitations.c.expire_time < now),
        (sign_in_failures, sign_in_failures.c.last_time < failed),
    ):
        (key,) = table.primary_key
        some = select(key).where(is_old).limit(limit)
        removed += tx.execute(delete(table).where(key.in_(some))).rowcount
    return removed
