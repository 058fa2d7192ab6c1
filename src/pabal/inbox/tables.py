"""The table of inbox entries."""

from hashlib import blake2b

from sqlalchemy import BigInteger, Column, Double, Index, LargeBinary, Table, Text

from pabal.infra.sql.metadata import metadata, partial_index

inbox_entries = Table(
    "inbox_entries",
    metadata,
    Column("owner", LargeBinary, primary_key=True),
    Column("id", Text, primary_key=True),  # The message's, so a repeated delivery adds nothing.
    Column("created_ms", BigInteger, nullable=False),
    Column("category", Text),
    Column("content", Text, nullable=False),
    Column("read_at", Double),
    Column("archived_at", Double),
    Column("keep_until", Double, nullable=False),
    Index("inbox_entries_by_time", "owner", "created_ms", "id"),
    Index("inbox_entries_by_expiry", "keep_until"),
)

IS_UNREAD = inbox_entries.c.read_at.is_(None) & inbox_entries.c.archived_at.is_(None)
inbox_entries.append_constraint(
    partial_index("inbox_entries_unread", "owner", "created_ms", "id", where=IS_UNREAD)
)


def owner_of(app: str, user: str) -> bytes:
    """Return the key of a user's entries. It is stored, so a change needs a migration.

    It has 128 bits, since nothing else keeps two users' inboxes apart.
    """
    return blake2b(f"{app}\0{user}".encode(), digest_size=16).digest()
