"""Runs, batches, outputs and folders."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_INSTANT = sa.DateTime(timezone=True)


def upgrade() -> None:
    _create_runs()
    _create_outputs()


def _run_id() -> sa.Column[str]:
    run = sa.ForeignKey("runs.id", ondelete="CASCADE")
    return sa.Column("run_id", sa.Text, run, primary_key=True)


def _create_runs() -> None:
    op.create_table(
        "definitions",
        sa.Column("account_id", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("package", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "batches",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("account_id", sa.Text, nullable=False),
        sa.Column("request_key", sa.Text),
        sa.Column("request_digest", sa.Text, nullable=False),
        sa.Column("report", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("create_time", _INSTANT, nullable=False),
        sa.UniqueConstraint("account_id", "request_key", name="one_batch_per_key"),
    )
    op.create_table(
        "runs",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("account_id", sa.Text, nullable=False),
        sa.Column("principal_id", sa.Text, nullable=False),
        sa.Column("key_scope", sa.Text, nullable=False),
        sa.Column("request_key", sa.Text),
        sa.Column("request_digest", sa.Text, nullable=False),
        sa.Column("report", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("definition_digest", sa.Text, nullable=False),
        sa.Column("run_order", sa.LargeBinary, nullable=False),
        sa.Column("batch_id", sa.Text),
        sa.Column("schedule", sa.Text),
        sa.Column("priority", sa.Integer, nullable=False),
        sa.Column("state", sa.Integer, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("snapshot_id", sa.Text),
        sa.Column("access", sa.LargeBinary),
        sa.Column("failure", sa.LargeBinary),
        sa.Column("warnings", sa.JSON),
        sa.Column("create_time", _INSTANT, nullable=False),
        sa.Column("start_time", _INSTANT),
        sa.Column("capture_time", _INSTANT),
        sa.Column("end_time", _INSTANT),
        sa.Column("snapshot_expire_time", _INSTANT, nullable=False),
        sa.Column("output_expire_time", _INSTANT),
        sa.Column("review_time", _INSTANT),
        sa.Column("trace", sa.Text),
        sa.UniqueConstraint("account_id", "key_scope", "request_key", name="one_run_per_key"),
        sa.Index("runs_by_account", "account_id", "id"),
        sa.Index("runs_by_report", "account_id", "report", "id"),
        sa.Index("runs_by_state", "account_id", "state", "priority", "id"),
        sa.Index("runs_by_definition", "account_id", "definition_digest"),
        sa.Index("runs_by_batch", "batch_id"),
        sa.Index("runs_by_review_time", "review_time"),
    )
    op.create_table(
        "answered_runs",
        sa.Column("run_id", sa.Text, primary_key=True),
        sa.Column("expire_time", _INSTANT, nullable=False),
        sa.Index("answered_runs_by_expire_time", "expire_time"),
    )
    op.create_table(
        "run_labels",
        _run_id(),
        sa.Column("label", sa.Text, primary_key=True),
        sa.Column("value", sa.Text, nullable=False),
        sa.Index("run_labels_by_value", "label", "value"),
    )


def _create_outputs() -> None:
    op.create_table(
        "folders",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("account_id", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("folder", sa.LargeBinary, nullable=False),
        sa.UniqueConstraint("account_id", "name", name="one_folder_per_name"),
    )
    op.create_table(
        "outputs",
        _run_id(),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("claim_token", sa.Text, nullable=False),
        sa.Column("folder_id", sa.Text, sa.ForeignKey("folders.id")),
        sa.Column("output", sa.LargeBinary, nullable=False),
        sa.Index("outputs_by_folder", "folder_id"),
    )
    op.create_table(
        "output_pieces",
        _run_id(),
        sa.Column("claim_token", sa.Text, primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("sequence", sa.Integer, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "sweeps",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("due_time", _INSTANT, nullable=False),
        sa.Column("end_time", _INSTANT),
        sa.Index("sweeps_by_due_time", "due_time"),
    )
