"""Consent to advertisements."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "consents",
        sa.Column("subject", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("answer", sa.Integer, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("source", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "consent_changes",
        sa.Column("subject", sa.BigInteger, primary_key=True),
        sa.Column("answer", sa.Integer, primary_key=True),
        sa.Column("at", sa.Double, primary_key=True),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("recorded_by", sa.Text),
        sa.Column("recorded_at", sa.Double, nullable=False),
        sqlite_with_rowid=False,
    )
    keys = op.create_table("unsubscribe_keys", sa.Column("secret", sa.Text, primary_key=True))
    op.bulk_insert(keys, [{"secret": secrets.token_hex(32)}])
    op.create_index("users_by_phone", "users", ["phone"])
    op.create_index("users_by_email", "users", [sa.text("lower(email)")])
