"""The tables of users' profiles and devices, and of the carriers learned from receipts."""

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    Index,
    LargeBinary,
    Table,
    Text,
    func,
)

from pabal.infra.sql.columns import AnyText
from pabal.infra.sql.metadata import metadata

# Tokens and users can be too long for an index, so their digests stand in for them.
devices = Table(
    "devices",
    metadata,
    Column("id", LargeBinary, primary_key=True),
    Column("user_digest", BigInteger, nullable=False),
    Column("app", AnyText, nullable=False),
    Column("user_id", AnyText, nullable=False),
    Column("kind", Text, nullable=False),
    Column("token", AnyText, nullable=False),
    Column("registered_at", Double, nullable=False),
    Column("retired_at", Double),
    Column("retired_code", AnyText),
    Column("retired_scope", AnyText),
    Column("retirement_found_at", Double),
    Column("provider", Text),
    Index("devices_by_user", "user_digest"),
    Index("devices_by_retirement", "retirement_found_at"),
)


# One row: when devices began to age, and when the stale ones were last removed.
device_expiry = Table(
    "device_expiry",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("counted_from", Double, nullable=False),
    Column("swept_at", Double, nullable=False),
)


# Spans in which a vendor called every token dead.
provider_faults = Table(
    "doubts",
    metadata,
    Column("app", AnyText, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("since", Double, primary_key=True),
    Column("until", Double, nullable=False),
    Column("keep_until", Double, nullable=False),
)


users = Table(
    "users",
    metadata,
    Column("user_digest", BigInteger, primary_key=True),
    Column("app", AnyText, primary_key=True),
    Column("user_id", AnyText, primary_key=True),
    Column("phone", Text),
    Column("email", Text),
    Column("time_zone", Text),
    Column("carrier", Text),
    Column("locale", Text),
    Column("attributes", Text),  # A JSON object, or NULL for none.
)
Index("users_by_phone", users.c.phone)
Index("users_by_email", func.lower(users.c.email))


# Learned from receipts, by a digest of the number.
carriers = Table(
    "carriers",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("carrier", Text, nullable=False),
)


# When each recipient was erased, so that older events still in the log cannot bring them back.
erasures = Table(
    "erasures",
    metadata,
    Column("recipient_digest", BigInteger, primary_key=True),
    Column("app_digest", BigInteger, primary_key=True),
    Column("at", Double, nullable=False),
    Column("keep_until", Double, nullable=False),
    Index("erasures_by_expiry", "keep_until"),
    Index("erasures_by_time", "at"),
)


# When each user last lost each address. See the module of the same name.
lost_addresses = Table(
    "lost_addresses",
    metadata,
    Column("address_digest", BigInteger, primary_key=True),
    Column("user_digest", BigInteger, primary_key=True),
    Column("at", Double, nullable=False),
    Column("keep_until", Double, nullable=False),
    Index("lost_addresses_by_user", "user_digest"),
    Index("lost_addresses_by_time", "at"),
    Index("lost_addresses_by_expiry", "keep_until"),
)
