"""Recipients, deliveries and their attempts."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_INSTANT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "recipients",
        sa.Column("account_id", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("channel", sa.Text, nullable=False),
        sa.Column("shown", sa.LargeBinary, nullable=False),
        sa.Column("encrypted", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "deliveries",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("account_id", sa.Text, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("recipient", sa.Text, nullable=False),
        sa.Column("schedule", sa.Text, nullable=False),
        sa.Column("view", sa.Text, nullable=False),
        sa.Column("notice", sa.LargeBinary, nullable=False),
        sa.Column("state", sa.Integer, nullable=False),
        sa.Column("failure", sa.LargeBinary),
        sa.Column("held_back_reason", sa.Text, nullable=False),
        sa.Column("attempt_count", sa.Integer, nullable=False),
        sa.Column("earlier_attempt_count", sa.Integer, nullable=False),
        sa.Column("next_attempt_time", _INSTANT),
        sa.Column("claim_token", sa.Text),
        sa.Column("lease_end_time", _INSTANT),
        sa.Column("trace", sa.Text),
        sa.Column("create_time", _INSTANT, nullable=False),
        sa.Column("end_time", _INSTANT),
        sa.UniqueConstraint("account_id", "key", "recipient", name="one_delivery_per_recipient"),
        sa.Index("deliveries_by_account", "account_id", "id"),
        sa.Index("deliveries_by_schedule", "account_id", "schedule", "id"),
        sa.Index("deliveries_by_next_attempt_time", "next_attempt_time", "account_id", "recipient"),
        sa.Index("deliveries_by_lease_end_time", "lease_end_time"),
        sa.Index("deliveries_by_end_time", "end_time"),
    )
    op.create_table(
        "delivery_runs",
        _delivery_id(),
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Index("delivery_runs_by_run", "run_id"),
    )
    op.create_table(
        "attempts",
        _delivery_id(),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("start_time", _INSTANT, nullable=False),
        sa.Column("end_time", _INSTANT),
        sa.Column("failure", sa.LargeBinary),
    )
    op.create_table(
        "baselines",
        sa.Column("account_id", sa.Text, primary_key=True),
        sa.Column("recipient", sa.Text, primary_key=True),
        sa.Column("schedule", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("delivery_id", sa.Text, nullable=False),
    )


def _delivery_id() -> sa.Column[str]:
    owner = sa.ForeignKey("deliveries.id", ondelete="CASCADE")
    return sa.Column("delivery_id", sa.Text, owner, primary_key=True)
