"""Emails' attachments, and the addresses that get no more email."""

import sqlalchemy as sa
from alembic import op

revision = "0022"
down_revision = "0021"


def upgrade() -> None:
    op.create_table(
        "attachments",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("app", sa.Text, nullable=False),
        sa.Column("keep_until", sa.Double, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_index("attachments_by_expiry", "attachments", ["keep_until"])
    op.create_table(
        "suppressions",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("address_digest", sa.BigInteger, nullable=False),
        sa.Column("app", sa.Text),
        sa.Column("email", sa.Text),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("code", sa.Text),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
    )
    op.create_index("suppressions_by_address", "suppressions", ["address_digest"])
    op.create_index("suppressions_by_time", "suppressions", ["created_at", "id"])
