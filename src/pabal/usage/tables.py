"""The tables of usage. Money is in millionths of the currency's unit."""

from sqlalchemy import BigInteger, Column, Double, Index, Table, Text

from pabal.infra.sql.columns import AnyText
from pabal.infra.sql.metadata import metadata

# It holds no personal data, and is never deleted.
usage = Table(
    "usage",
    metadata,
    Column("month", Text, primary_key=True),
    Column("caller", AnyText, primary_key=True),
    Column("channel", Text, primary_key=True),
    Column("provider", AnyText, primary_key=True),
    Column("measure", Text, primary_key=True),
    Column("total", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# The calls that `usage` already includes, for as long as the log could replay them.
counted_calls = Table(
    "counted_calls",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("keep_until", Double, nullable=False),
    Index("counted_calls_by_expiry", "keep_until"),
    sqlite_with_rowid=False,
)

# Money set aside for each attempt at a delivery, until `usage` has its cost.
# `delivery_id` holds the attempt's `reservation_id`.
budget_reservations = Table(
    "budget_reservations",
    metadata,
    Column("delivery_id", BigInteger, primary_key=True, autoincrement=False),
    Column("caller", AnyText, nullable=False),
    Column("amount", BigInteger, nullable=False),
    Column("reserved_at", Double, nullable=False),
    Column("keep_until", Double, nullable=False),
    Index("budget_reservations_by_caller", "caller"),
    Index("budget_reservations_by_expiry", "keep_until"),
    sqlite_with_rowid=False,
)

# Monthly budgets of people in the console, in whole units. Other callers' are in their keys.
person_budgets = Table(
    "person_budgets",
    metadata,
    Column("caller", AnyText, primary_key=True),
    Column("amount", Double, nullable=False),
)
