"""The outbox and the tasks."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "outbox",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("queue", sa.Text, nullable=False),
        sa.Column("envelope", sa.LargeBinary, nullable=False),
        sa.Column("publish_time", sa.DateTime(timezone=True), nullable=False),
        sa.Column("publish_count", sa.Integer, nullable=False),
        sa.Index("outbox_by_publish_time", "publish_time"),
    )
    op.create_table(
        "tasks",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("payload", sa.LargeBinary, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("lost_worker", sa.Boolean, nullable=False),
        sa.Column("worker", sa.Text),
        sa.Column("row_count", sa.BigInteger, nullable=False),
        sa.Column("claim_token", sa.Text),
        sa.Column("lease_end_time", sa.DateTime(timezone=True)),
        sa.Column("trace", sa.Text),
        sa.Index("tasks_by_owner", "owner"),
    )
