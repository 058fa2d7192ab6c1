"""The tables of messages that may fall back, and of their failed deliveries."""

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    Index,
    Table,
    Text,
)

from pabal.infra.sql.metadata import metadata

fallback_plans = Table(
    "fallback_plans",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("record", Text),
    Column("keep_until", Double, nullable=False),
    Index("fallback_plans_by_expiry", "keep_until"),
)


fallback_misses = Table(
    "fallback_misses",
    metadata,
    Column("id", BigInteger, primary_key=True),
    Column("delivery_id", BigInteger, primary_key=True),
    Column("keep_until", Double, nullable=False),
    Index("fallback_misses_by_expiry", "keep_until"),
)
