"""Callbacks, and the messages that their callers are to be told about."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "callbacks",
        sa.Column("caller", sa.Text, primary_key=True),
        sa.Column("url", sa.Text, nullable=False),
        sa.Column("secret", sa.Text, nullable=False),
        sa.Column("old_secrets", sa.JSON, nullable=False),
        sa.Column("set_by", sa.Text, nullable=False),
        sa.Column("set_at", sa.Double, nullable=False),
        sa.Column("last_failure", sa.Text),
        sa.Column("last_failed_at", sa.Double),
    )
    op.create_table(
        "notices",
        sa.Column("message_id", sa.Text, primary_key=True),
        sa.Column("caller", sa.Text, nullable=False),
        sa.Column("due", sa.Double),
        sa.Column("changed", sa.Boolean, nullable=False),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("told", sa.Text),
        sa.Column("keep_until", sa.Double, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("notices_by_time", "notices", ["caller", "due"])
    op.create_index("notices_by_expiry", "notices", ["keep_until"])
