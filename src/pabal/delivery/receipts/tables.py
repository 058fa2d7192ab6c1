"""The tables of sends that await a receipt, and of receipts that await their send."""

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    Index,
    Table,
    Text,
)

from pabal.infra.sql.metadata import metadata

awaited = Table(
    "awaited",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("record", Text, nullable=False),
    Column("channel", Text, nullable=False),
    Column("provider", Text, nullable=False),
    Column("recipient", BigInteger, nullable=False),
    Column("known_carrier", Text),
    Column("reported_carrier", Text),
    Column("sent_at", Double),
    Column("result", Text),
    Column("poll_at", Double),
    Column("keep_until", Double),
    Index("awaited_by_sending", "sent_at"),
    Index("awaited_by_poll", "provider", "poll_at"),
    Index("awaited_by_expiry", "keep_until"),
)


reports = Table(
    "reports",
    metadata,
    Column("id", BigInteger, primary_key=True),
    Column("result", Text, primary_key=True),
    Column("record", Text, nullable=False),
    Column("keep_until", Double, nullable=False),
    Index("reports_by_expiry", "keep_until"),
)
