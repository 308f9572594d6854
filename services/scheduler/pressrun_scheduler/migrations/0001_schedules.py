"""Schedules, their occurrences, and the runs and deliveries that those asked for."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_INSTANT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "schedules",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("account_id", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("report", sa.Text, nullable=False),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("plan", sa.LargeBinary, nullable=False),
        sa.Column("paused", sa.Boolean, nullable=False),
        sa.Column("next_due_time", _INSTANT),
        sa.Column("last_due_time", _INSTANT),
        sa.Column("wake_time", _INSTANT),
        sa.Column("error", sa.LargeBinary),
        sa.Column("create_time", _INSTANT, nullable=False),
        sa.Column("update_time", _INSTANT, nullable=False),
        sa.UniqueConstraint("account_id", "name", name="one_schedule_per_name"),
        sa.Index("schedules_by_report", "account_id", "report", "name"),
        sa.Index("schedules_by_wake_time", "wake_time"),
    )
    op.create_table(
        "occurrences",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column(
            "schedule_id",
            sa.Text,
            sa.ForeignKey("schedules.id", ondelete="CASCADE"),
            nullable=False,
        ),
        sa.Column("group_id", sa.Text, nullable=False),
        sa.Column("cause", sa.Integer, nullable=False),
        sa.Column("request_key", sa.Text),
        sa.Column("request_digest", sa.Text),
        sa.Column("due_time", _INSTANT, nullable=False),
        sa.Column("period_from", sa.Text, nullable=False),
        sa.Column("period_until", sa.Text, nullable=False),
        sa.Column("plan", sa.LargeBinary),
        sa.Column("state", sa.Integer, nullable=False),
        sa.Column("failure", sa.LargeBinary),
        sa.Column("batch_id", sa.Text, nullable=False),
        sa.Column("run_count", sa.Integer, nullable=False),
        sa.Column("open_count", sa.Integer, nullable=False),
        sa.Column("failed_count", sa.Integer, nullable=False),
        sa.Column("listing_time", _INSTANT),
        sa.Column("claim_token", sa.Text),
        sa.Column("lease_end_time", _INSTANT),
        sa.Column("trace", sa.Text),
        sa.Column("create_time", _INSTANT, nullable=False),
        sa.Column("end_time", _INSTANT),
        sa.UniqueConstraint("schedule_id", "cause", "request_key", name="one_occurrence_per_key"),
        sa.Index("occurrences_by_schedule", "schedule_id", "id"),
        sa.Index("occurrences_by_schedule_end", "schedule_id", "end_time"),
        sa.Index("occurrences_by_group", "group_id"),
        sa.Index("occurrences_by_lease", "lease_end_time"),
        sa.Index("occurrences_by_end_time", "end_time"),
    )
    op.create_table(
        "runs",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column(
            "occurrence_id",
            sa.Text,
            sa.ForeignKey("occurrences.id", ondelete="CASCADE"),
            nullable=False,
        ),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("recipient", sa.Text, nullable=False),
        sa.Column("parameters", sa.LargeBinary, nullable=False),
        sa.Column("state", sa.Integer, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("failure", sa.LargeBinary),
        sa.Column("watched", sa.LargeBinary),
        sa.UniqueConstraint("occurrence_id", "position", name="one_run_per_row"),
        sa.Index("runs_by_recipient", "occurrence_id", "recipient", "state"),
    )
    op.create_table(
        "deliveries",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column(
            "occurrence_id",
            sa.Text,
            sa.ForeignKey("occurrences.id", ondelete="CASCADE"),
            nullable=False,
        ),
        sa.Column("attempt_count", sa.Integer, nullable=False),
        sa.Column("failed", sa.Boolean, nullable=False),
        sa.Index("deliveries_by_occurrence", "occurrence_id"),
    )
