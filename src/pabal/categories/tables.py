"""The tables of categories, users' preferences, and the counts behind recipient limits."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, Table, Text

from pabal.infra.sql.columns import AnyText
from pabal.infra.sql.metadata import metadata

categories = Table(
    "categories",
    metadata,
    Column("app", AnyText, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("optional", Boolean, nullable=False),
    Column("limit_count", Integer),
    Column("limit_per", Integer),
    Column("digest_window", Integer),
    # Random, and new with every write, so that a poll can see a change without reading the rows.
    Column("revision", Integer, nullable=False),
)


preferences = Table(
    "preferences",
    metadata,
    Column("user_digest", BigInteger, primary_key=True),
    Column("app", AnyText, primary_key=True),
    Column("user_id", AnyText, primary_key=True),
    Column("choices", Text, nullable=False),
)


# The messages lately counted for one recipient in one category. Only digests name either.
recipient_counts = Table(
    "recipient_counts",
    metadata,
    Column("recipient", BigInteger, primary_key=True),
    Column("category", BigInteger, primary_key=True),
    Column("messages", LargeBinary, nullable=False),
    Column("keep_until", Double, nullable=False),
    Index("recipient_counts_by_expiry", "keep_until"),
)
