"""Holds, cancellations and long waits."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "holds",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("selector", sa.Text, nullable=False),
        sa.Column("note", sa.Text),
        sa.Column("placed_by", sa.Text, nullable=False),
        sa.Column("placed_at", sa.Double, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("ended_by", sa.Text),
        sa.Column("ended_at", sa.Double),
        sa.Column("keep_until", sa.Double),
    )
    op.create_table(
        "cancellations",
        sa.Column("message_id", sa.Text, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("keep_until", sa.Double, nullable=False),
    )
    op.create_index("cancellations_by_time", "cancellations", ["at"])
    op.create_index("cancellations_by_expiry", "cancellations", ["keep_until"])
    op.create_table(
        "waiting",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("lane", sa.Text, nullable=False),
        sa.Column("due", sa.Double, nullable=False),
        sa.Column("hold", sa.Text),
        sa.Column("message_id", sa.Text),
        sa.Column("record", sa.Text, nullable=False),
    )
    op.create_index("waiting_by_time", "waiting", ["lane", "due"])
    op.create_index("waiting_by_hold", "waiting", ["hold", "lane"])
    op.create_index("waiting_by_message", "waiting", ["message_id"])
