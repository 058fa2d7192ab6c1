"""History, its rollups and its erasures."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_MESSAGE_KEY = sa.LargeBinary().with_variant(sa.Uuid(), "postgresql")


def upgrade() -> None:
    _create_messages()
    _create_steps()
    _create_statuses()
    _create_counts()
    _create_erasures()


def _columns(kind: Any, names: str, **options: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, **options) for name in names.split()]


def _create_by_period(table: str, key: str, *columns: sa.Column[Any]) -> None:
    op.create_table(
        table,
        sa.Column(key, _MESSAGE_KEY, primary_key=True),
        *columns,
        sqlite_with_rowid=False,
        postgresql_partition_by=f"RANGE ({key})",
    )
    if op.get_bind().dialect.name == "postgresql":
        op.execute(f"CREATE TABLE {table}_other PARTITION OF {table} DEFAULT")


def _create_partial_index(name: str, table: str, columns: list[str], where: Any) -> None:
    op.create_index(name, table, columns, sqlite_where=where, postgresql_where=where)


def _create_messages() -> None:
    _create_by_period(
        "messages",
        "id",
        *_columns(sa.Text, "caller app channel lane kind recipient", nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.Column("reference", sa.Text),
        sa.Column("content", sa.LargeBinary),
        *_columns(sa.Text, "fallback template campaign"),
        sa.Column("send_at", sa.Double),
        *_columns(sa.BigInteger, "recipient_digest reference_digest caller_digest"),
        sa.Column("long_lived", sa.Boolean, nullable=False),
    )
    for name in ("recipient", "reference"):
        column = f"{name}_digest"
        is_set = sa.column(column).is_not(None)
        _create_partial_index(f"messages_by_{name}", "messages", [column, "id"], is_set)
    op.create_index("messages_by_caller", "messages", ["caller_digest", "id"])
    _create_partial_index("messages_long_lived", "messages", ["id"], sa.column("long_lived"))


def _create_steps() -> None:
    _create_by_period(
        "steps",
        "message_id",
        sa.Column("delivery_id", sa.BigInteger, primary_key=True),
        sa.Column("at", sa.Double, primary_key=True),
        sa.Column("status", sa.Text, primary_key=True),
        sa.Column("final", sa.Boolean, nullable=False),
        *_columns(sa.Text, "reason provider address"),
        sa.Column("siblings", sa.Integer, nullable=False),
        *_columns(sa.Text, "verdict code vendor_id"),
        sa.Column("duration_ms", sa.Integer),
        sa.Column("channel", sa.Text, nullable=False),
        sa.Column("receipt", sa.Boolean, nullable=False),
        sa.Column("carrier", sa.Text),
        sa.Column("lane", sa.Text, nullable=False),
        *_columns(sa.Text, "caller campaign"),
        sa.Column("waited_ms", sa.Integer),
    )


def _create_statuses() -> None:
    _create_by_period(
        "statuses",
        "id",
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("caller_digest", sa.BigInteger),
    )
    op.create_index("statuses_by_status", "statuses", ["status", "id"])
    op.create_index("statuses_by_caller", "statuses", ["caller_digest", "status", "id"])


def _create_counts() -> None:
    op.create_table(
        "rollups",
        *_columns(sa.BigInteger, "step start", primary_key=True),
        *_columns(sa.Text, "lane channel provider carrier measure value", primary_key=True),
        sa.Column("total", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "campaign_counts",
        *_columns(sa.BigInteger, "campaign_digest second", primary_key=True),
        sa.Column("status", sa.Text, primary_key=True),
        sa.Column("total", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "sends",
        sa.Column("second", sa.BigInteger, nullable=False),
        sa.Column("lane", sa.Text, nullable=False),
        *_columns(sa.BigInteger, "caller_digest template_digest campaign_digest"),
        sa.Column("total", sa.Integer, nullable=False),
        sa.Column("microseconds", sa.Text, nullable=False),
    )
    op.create_index("sends_by_time", "sends", ["second"])


def _create_erasures() -> None:
    op.create_table(
        "erasures",
        *_columns(sa.BigInteger, "recipient_digest app_digest", primary_key=True),
        *_columns(sa.Double, "at keep_until", nullable=False),
    )
    op.create_index("erasures_by_expiry", "erasures", ["keep_until"])
