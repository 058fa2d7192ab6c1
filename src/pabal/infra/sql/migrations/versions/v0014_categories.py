"""Categories, users' preferences, the counts of recipient limits, and a message's category."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("messages", sa.Column("category", sa.Text))
    op.create_table(
        "categories",
        sa.Column("app", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("optional", sa.Boolean, nullable=False),
        sa.Column("limit_count", sa.Integer),
        sa.Column("limit_per", sa.Integer),
        sa.Column("revision", sa.Integer, nullable=False),
    )
    op.create_table(
        "preferences",
        sa.Column("user_digest", sa.BigInteger, primary_key=True),
        sa.Column("app", sa.Text, primary_key=True),
        sa.Column("user_id", sa.Text, primary_key=True),
        sa.Column("choices", sa.Text, nullable=False),
    )
    op.create_table(
        "recipient_counts",
        sa.Column("recipient", sa.BigInteger, primary_key=True),
        sa.Column("category", sa.BigInteger, primary_key=True),
        sa.Column("messages", sa.LargeBinary, nullable=False),
        sa.Column("keep_until", sa.Double, nullable=False),
    )
    op.create_index("recipient_counts_by_expiry", "recipient_counts", ["keep_until"])
