"""Campaigns and their rows."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "campaigns",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("caller", sa.Text, nullable=False),
        sa.Column("request", sa.Text, nullable=False),
        sa.Column("asked", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("stage", sa.Text, nullable=False),
        sa.Column("file", sa.Text),
        sa.Column("report", sa.Text),
        sa.Column("problem", sa.Text),
        sa.Column("started_ms", sa.BigInteger),
        sa.Column("first_serial", sa.BigInteger),
        sa.Column("ttl", sa.BigInteger),
        sa.Column("rate", sa.Double),
        sa.Column("last_row", sa.BigInteger, nullable=False),
        sa.Column("queued", sa.BigInteger, nullable=False),
        sa.Column("left_out", sa.BigInteger, nullable=False),
        sa.Column("due_at", sa.Double, nullable=False),
        sa.Column("worker", sa.Text),
        sa.Column("lease_until", sa.Double, nullable=False),
        sa.Column("ended_at", sa.Double),
        sa.Column("keep_until", sa.Double),
    )
    op.create_index("campaigns_by_stage", "campaigns", ["stage"])
    sending = sa.text("stage = 'sending'")
    op.create_index(
        "campaigns_running_once",
        "campaigns",
        ["caller", "asked", "file"],
        unique=True,
        sqlite_where=sending,
        postgresql_where=sending,
    )
    for name in ("campaign_outlines", "campaign_entries"):
        op.create_table(
            name,
            sa.Column("campaign", sa.Text, primary_key=True),
            sa.Column("last_row", sa.BigInteger, primary_key=True, autoincrement=False),
            sa.Column("packed", sa.LargeBinary, nullable=False),
        )
