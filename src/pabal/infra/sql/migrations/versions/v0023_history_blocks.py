"""Blocks of messages in history, and search by the address that a message went to."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from pabal.infra.sql.columns import digest, unescape

revision = "0023"
down_revision = "0022"

_MESSAGE_KEY = sa.LargeBinary().with_variant(sa.Uuid(), "postgresql")
_EMAILS_AT_ONCE = 10_000

# The token made of the block's key lets a trigger find its entries without a scan.
_SQLITE_TERMS_INDEX = (
    "CREATE VIRTUAL TABLE block_terms_index"
    " USING fts5(terms, id UNINDEXED, tokenize=ascii, detail=none, columnsize=0)",
    "CREATE TRIGGER block_terms_added AFTER INSERT ON block_terms BEGIN"
    " INSERT INTO block_terms_index VALUES (new.terms || ',b' || hex(new.id), new.id); END",
    "CREATE TRIGGER block_terms_deleted AFTER DELETE ON block_terms BEGIN"
    " DELETE FROM block_terms_index WHERE block_terms_index MATCH 'b' || hex(old.id); END",
)
# Every search reads the whole list of pending entries, so it is kept shorter than by default.
_POSTGRES_TERMS_INDEX = (
    "CREATE INDEX block_terms_index ON block_terms"
    " USING gin ((string_to_array(terms, ',')::integer[])) WITH (gin_pending_list_limit = 1024)",
)


def upgrade() -> None:
    _create_blocks()
    op.create_index("erasures_by_time", "erasures", ["at"])
    op.add_column("steps", sa.Column("address_digest", sa.BigInteger))
    is_set: Any = sa.column("address_digest").is_not(None)
    op.create_index(
        "steps_by_address",
        "steps",
        ["address_digest"],
        sqlite_where=is_set,
        postgresql_where=is_set,
    )
    _index_emails_in_lower_case()


def _is_postgres() -> bool:
    return op.get_bind().dialect.name == "postgresql"


def _create_by_period(table: str, *columns: sa.Column[Any], is_keyed: bool = True) -> None:
    key = sa.Column("id", _MESSAGE_KEY, primary_key=is_keyed, nullable=False)
    op.create_table(table, key, *columns, postgresql_partition_by="RANGE (id)")
    if _is_postgres():
        op.execute(f"CREATE TABLE {table}_other PARTITION OF {table} DEFAULT")


def _create_blocks() -> None:
    _create_by_period(
        "message_blocks",
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.Column("send_at", sa.Double),
        sa.Column("long_lived", sa.Boolean, nullable=False),
        sa.Column("events", sa.LargeBinary, nullable=False),
    )
    _create_by_period(
        "step_blocks",
        sa.Column("part", sa.Integer, primary_key=True),
        sa.Column("events", sa.LargeBinary, nullable=False),
    )
    _create_by_period(
        "block_statuses",
        sa.Column("status", sa.Text, primary_key=True),
        sa.Column("caller_digest", sa.BigInteger, primary_key=True),
        sa.Column("members", sa.LargeBinary, nullable=False),
    )
    for name, columns in {
        "status": ["status"],
        "caller": ["caller_digest"],
        "caller_and_status": ["caller_digest", "status"],
    }.items():
        op.create_index(f"block_statuses_by_{name}", "block_statuses", [*columns, "id"])
    _create_by_period("block_terms", sa.Column("terms", sa.Text, nullable=False), is_keyed=False)
    op.create_index("block_terms_by_block", "block_terms", ["id"])
    for statement in _POSTGRES_TERMS_INDEX if _is_postgres() else _SQLITE_TERMS_INDEX:
        op.execute(statement)


def _index_emails_in_lower_case() -> None:
    connection = op.get_bind()
    capitalised = sa.text(
        "SELECT DISTINCT recipient FROM messages"
        " WHERE kind = 'email' AND recipient <> lower(recipient)"
    )
    update = sa.text("UPDATE messages SET recipient_digest = :new WHERE recipient_digest = :old")
    addresses = list(map(unescape, connection.scalars(capitalised)))
    for start in range(0, len(addresses), _EMAILS_AT_ONCE):
        changes = [
            {"old": digest("email", address), "new": digest("email", address.lower())}
            for address in addresses[start : start + _EMAILS_AT_ONCE]
        ]
        connection.execute(update, changes)
