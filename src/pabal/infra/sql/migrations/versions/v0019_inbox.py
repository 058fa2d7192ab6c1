"""Inbox entries, and the key that signs user tokens."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.create_table(
        "inbox_entries",
        sa.Column("owner", sa.LargeBinary, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("created_ms", sa.BigInteger, nullable=False),
        sa.Column("category", sa.Text),
        sa.Column("content", sa.Text, nullable=False),
        sa.Column("read_at", sa.Double),
        sa.Column("archived_at", sa.Double),
        sa.Column("keep_until", sa.Double, nullable=False),
    )
    by_time, unread = (
        ["owner", "created_ms", "id"],
        sa.text("read_at IS NULL AND archived_at IS NULL"),
    )
    op.create_index("inbox_entries_by_time", "inbox_entries", by_time)
    op.create_index("inbox_entries_by_expiry", "inbox_entries", ["keep_until"])
    op.create_index(
        "inbox_entries_unread",
        "inbox_entries",
        by_time,
        sqlite_where=unread,
        postgresql_where=unread,
    )
    keys = op.create_table("user_token_keys", sa.Column("secret", sa.Text, primary_key=True))
    op.bulk_insert(keys, [{"secret": secrets.token_hex(32)}])
