"""Views, pipelines and the names of files."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_INSTANT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "views",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("account_id", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("definition", sa.LargeBinary, nullable=False),
        sa.Column("owner_id", sa.Text, nullable=False),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("creator_id", sa.Text, nullable=False),
        sa.Column("archived", sa.Boolean, nullable=False),
        sa.Column("result", sa.LargeBinary),
        sa.Column("watermark", _INSTANT),
        sa.Column("full_reason", sa.Text, nullable=False),
        sa.Column("last_refresh_time", _INSTANT),
        sa.Column("last_refresh_start_time", _INSTANT),
        sa.Column("recent_refresh_id", sa.Text),
        sa.Column("last_error", sa.LargeBinary),
        sa.Column("next_refresh_time", _INSTANT),
        sa.Column("create_time", _INSTANT, nullable=False),
        sa.Column("update_time", _INSTANT, nullable=False),
        sa.UniqueConstraint("account_id", "name", name="one_view_per_name"),
    )
    op.create_index("views_by_next_refresh_time", "views", ["next_refresh_time"])
    op.create_table(
        "suspensions",
        sa.Column("account_id", sa.Text, primary_key=True),
    )
    op.create_table(
        "pipelines",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("account_id", sa.Text, nullable=False),
        sa.Column("subject_id", sa.Text, nullable=False),
        sa.Column("principal_id", sa.Text),
        sa.Column("state", sa.Integer, nullable=False),
        sa.Column("trigger", sa.Integer, nullable=False),
        sa.Column("full", sa.Boolean, nullable=False),
        sa.Column("attempt", sa.Integer, nullable=False),
        sa.Column("plan", sa.LargeBinary),
        sa.Column("progress", sa.LargeBinary),
        sa.Column("map_reduce", sa.LargeBinary),
        sa.Column("load_steps", sa.LargeBinary),
        sa.Column("snapshot", sa.LargeBinary),
        sa.Column("failure", sa.LargeBinary),
        sa.Column("create_time", _INSTANT, nullable=False),
        sa.Column("ready_time", _INSTANT),
        sa.Column("start_time", _INSTANT),
        sa.Column("end_time", _INSTANT),
        sa.Column("expire_time", _INSTANT),
        sa.Column("claim_token", sa.Text),
        sa.Column("lease_end_time", _INSTANT),
        sa.Column("trace", sa.Text),
    )
    op.create_index("pipelines_by_expire_time", "pipelines", ["expire_time"])
    op.create_index("pipelines_by_state", "pipelines", ["state"])
    op.create_index("pipelines_by_subject", "pipelines", ["subject_id", "state"])
    op.create_table(
        "grants",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("pipeline_id", sa.Text),
        sa.Column("connection_id", sa.Text, nullable=False),
        sa.Column("max_sessions", sa.Integer, nullable=False),
        sa.Column("holders", sa.Integer, nullable=False),
        sa.Column("tasks", sa.Integer, nullable=False),
        sa.Column("lingerers", sa.JSON, nullable=False),
        sa.Column("expire_time", _INSTANT),
    )
    op.create_table(
        "stages",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("pipeline_id", sa.Text, nullable=False),
        sa.Column("grant_id", sa.Text),
        sa.Column("connection_id", sa.Text),
        sa.Column("step_count", sa.Integer, nullable=False),
        sa.Column("queued_count", sa.Integer, nullable=False),
        sa.Column("done_count", sa.Integer, nullable=False),
        sa.Column("failure", sa.LargeBinary),
    )
    op.create_table(
        "steps",
        sa.Column(
            "stage_id", sa.Text, sa.ForeignKey("stages.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("step", sa.LargeBinary, nullable=False),
        sa.Column("result", sa.LargeBinary),
        sa.Column("read_row_count", sa.BigInteger),
        sa.Column("worker", sa.Text),
    )
    op.create_table(
        "loads",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("account_id", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("definition", sa.LargeBinary, nullable=False),
        sa.Column("owner_id", sa.Text, nullable=False),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("next_run_time", _INSTANT),
        sa.Column("create_time", _INSTANT, nullable=False),
        sa.Column("update_time", _INSTANT, nullable=False),
        sa.UniqueConstraint("account_id", "name", name="one_load_per_name"),
    )
    op.create_index("loads_by_next_run_time", "loads", ["next_run_time"])
    op.create_table(
        "occurrences",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("waiting_count", sa.Integer, nullable=False),
        sa.Column("expire_time", _INSTANT),
    )
    op.create_index("occurrences_by_expire_time", "occurrences", ["expire_time"])
    op.create_table(
        "occurrence_waits",
        sa.Column("pipeline_id", sa.Text, primary_key=True),
        sa.Column("occurrence_id", sa.Text, primary_key=True),
    )
    op.create_table(
        "paged_results",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("manifest", sa.LargeBinary, nullable=False),
        sa.Column("expire_time", _INSTANT, nullable=False),
    )
    op.create_table(
        "file_names",
        sa.Column("holder_id", sa.Text, primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("folder", sa.Text, nullable=False),
        sa.Column("expire_time", _INSTANT),
    )
    op.create_index("file_names_by_folder", "file_names", ["folder"])
    op.create_table(
        "sweeps",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("folder", sa.Text, nullable=False),
        sa.Column("due_time", _INSTANT, nullable=False),
        sa.Column("end_time", _INSTANT),
    )
    op.create_index("sweeps_by_due_time", "sweeps", ["due_time"])
