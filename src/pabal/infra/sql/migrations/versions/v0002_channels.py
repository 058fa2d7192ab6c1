"""Users, templates, routes, receipts and fallbacks."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _create_recipients()
    _create_remote_settings()
    _create_receipts()
    _create_fallbacks()
    for table in ("awaited", "reports", "fallback_plans", "fallback_misses"):
        op.create_index(f"{table}_by_expiry", table, ["keep_until"])


def _create_recipients() -> None:
    op.create_table(
        "users",
        sa.Column("user_digest", sa.BigInteger, primary_key=True),
        sa.Column("app", sa.Text, primary_key=True),
        sa.Column("user_id", sa.Text, primary_key=True),
        *(sa.Column(name, sa.Text) for name in ("phone", "email", "time_zone", "carrier")),
    )
    op.create_table(
        "carriers",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("carrier", sa.Text, nullable=False),
    )


def _create_remote_settings() -> None:
    op.create_table(
        "templates",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("wording", sa.Text, nullable=False),
        sa.Column("created_by", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
    )
    op.create_table(
        "route_changes",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("channel", sa.Text, nullable=False),
        sa.Column("weights", sa.Text),
        sa.Column("changed_by", sa.Text, nullable=False),
        sa.Column("changed_at", sa.Double, nullable=False),
    )
    op.create_index("route_changes_by_channel", "route_changes", ["channel", "id"])
    op.create_table(
        "trust",
        *(
            sa.Column(name, sa.Text, primary_key=True)
            for name in ("channel", "provider", "audience")
        ),
        sa.Column("trusted", sa.Boolean, nullable=False),
        sa.Column("since", sa.Double, nullable=False),
    )


def _create_receipts() -> None:
    op.create_table(
        "awaited",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("record", "channel", "provider")),
        sa.Column("recipient", sa.BigInteger, nullable=False),
        sa.Column("known_carrier", sa.Text),
        sa.Column("reported_carrier", sa.Text),
        sa.Column("sent_at", sa.Double),
        sa.Column("result", sa.Text),
        sa.Column("poll_at", sa.Double),
        sa.Column("keep_until", sa.Double),
    )
    op.create_index("awaited_by_sending", "awaited", ["sent_at"])
    op.create_index("awaited_by_poll", "awaited", ["provider", "poll_at"])
    op.create_table(
        "reports",
        sa.Column("id", sa.BigInteger, primary_key=True),
        sa.Column("result", sa.Text, primary_key=True),
        sa.Column("record", sa.Text, nullable=False),
        sa.Column("keep_until", sa.Double, nullable=False),
    )


def _create_fallbacks() -> None:
    op.create_table(
        "fallback_plans",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("record", sa.Text),
        sa.Column("keep_until", sa.Double, nullable=False),
    )
    op.create_table(
        "fallback_misses",
        sa.Column("id", sa.BigInteger, primary_key=True),
        sa.Column("delivery_id", sa.BigInteger, primary_key=True),
        sa.Column("keep_until", sa.Double, nullable=False),
    )
