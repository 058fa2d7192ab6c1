"""A category's digest window, and the messages that wait for a digest."""

import sqlalchemy as sa
from alembic import op

revision = "0021"
down_revision = "0020"


def upgrade() -> None:
    op.add_column("categories", sa.Column("digest_window", sa.Integer))
    op.create_table(
        "digest_items",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("group_key", sa.Text),
        sa.Column("digest_id", sa.Text),
        sa.Column("due_at", sa.Double),
        sa.Column("message", sa.Text),
        sa.Column("request", sa.Text),
        sa.Column("keep_until", sa.Double, nullable=False),
    )
    op.create_index("digest_items_by_expiry", "digest_items", ["keep_until"])
    for column in ("group_key", "digest_id", "due_at"):
        name, is_set = f"digest_items_by_{column}", sa.text(f"{column} IS NOT NULL")
        op.create_index(
            name, "digest_items", [column], sqlite_where=is_set, postgresql_where=is_set
        )
