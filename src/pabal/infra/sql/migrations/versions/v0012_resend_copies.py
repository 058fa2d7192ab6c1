"""Copies of accepted texts, for a resend if their vendor turns out to refuse nearly everything."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.create_table(
        "resend_copies",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("message_id", sa.Text, nullable=False),
        sa.Column("delivery", sa.Text, nullable=False),
        sa.Column("refusal", sa.Text),
        sa.Column("held_until", sa.Double),
        sa.Column("keep_until", sa.Double, nullable=False),
    )
    op.create_index("resend_copies_by_expiry", "resend_copies", ["keep_until"])
