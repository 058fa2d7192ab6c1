"""Limits and rotation of keys, the audit trail, and dead letters."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("api_keys", sa.Column("limits", sa.JSON))
    op.add_column("api_keys", sa.Column("expires_at", sa.Double))
    _create_audit()
    _create_dead_letters()
    op.create_table(
        "letter_jobs",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("record", sa.Text, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("due_at", sa.Double),
        sa.Column("leased_until", sa.Double),
        sa.Column("keep_until", sa.Double),
    )
    op.create_index("letter_jobs_by_turn", "letter_jobs", ["due_at"])


def _create_audit() -> None:
    op.create_table(
        "audit",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("actor", sa.Text, nullable=False),
        sa.Column("via", sa.Text, nullable=False),
        sa.Column("key_id", sa.Text),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("details", sa.JSON, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("keep_until", sa.Double, nullable=False),
    )
    op.create_index("audit_by_expiry", "audit", ["keep_until"])


def _create_dead_letters() -> None:
    op.create_table(
        "dead_letters",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("died_at", sa.Double, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("cause", sa.Text, nullable=False),
        sa.Column("topic", sa.Text),
        sa.Column("partition", sa.BigInteger),
        sa.Column("offset", sa.BigInteger),
        sa.Column("lane", sa.Text),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("message_id", sa.Text),
        sa.Column("channel", sa.Text),
        sa.Column("provider", sa.Text),
        sa.Column("caller", sa.Text),
        sa.Column("expires_at", sa.Double),
        sa.Column("successor", sa.BigInteger),
        sa.Column("user_digest", sa.BigInteger),
        sa.Column("address_digest", sa.BigInteger),
        sa.Column("keep_until", sa.Double, nullable=False),
        sa.Column("original", sa.LargeBinary),
    )
    op.create_index("dead_letters_by_state", "dead_letters", ["state", "died_at", "id"])
    op.create_index("dead_letters_by_message", "dead_letters", ["message_id"])
    op.create_index("dead_letters_by_user", "dead_letters", ["user_digest"])
    op.create_index("dead_letters_by_address", "dead_letters", ["address_digest"])
    op.create_index("dead_letters_by_expiry", "dead_letters", ["keep_until"])
