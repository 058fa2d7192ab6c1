"""The schema as it is today. A change here needs a migration in `migrations/versions`.

Times are seconds since the Unix epoch. A column's `key` is the field that it stores.
"""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

from pabal.store.columns import AnyText, MessageKey, PackedContent

metadata = MetaData()

api_keys = Table(
    "api_keys",
    metadata,
    Column("id", AnyText, primary_key=True),
    Column("name", AnyText, nullable=False),
    Column("scopes", JSON, nullable=False),
    Column("digest", LargeBinary, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("revoked_at", Double),
)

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
    Index("devices_by_user", "user_digest"),
)

messages = Table(
    "messages",
    metadata,
    Column("id", MessageKey, primary_key=True),
    Column("caller", AnyText, nullable=False),
    Column("app", AnyText, nullable=False),
    Column("channel", Text, nullable=False),
    Column("lane", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("recipient", AnyText, nullable=False, key="to"),
    Column("expires_at", Double, nullable=False),
    Column("reference", AnyText),
    Column("content", PackedContent),
    sqlite_with_rowid=False,
)

# No foreign key: a step may arrive before its message.
steps = Table(
    "steps",
    metadata,
    Column("message_id", MessageKey, primary_key=True),
    Column("delivery_id", BigInteger, primary_key=True),
    Column("at", Double, primary_key=True),
    Column("status", Text, primary_key=True),
    Column("final", Boolean, nullable=False),
    Column("reason", AnyText),
    Column("provider", AnyText),
    Column("address", AnyText),
    Column("siblings", Integer, nullable=False),
    Column("verdict", Text),
    Column("code", AnyText),
    Column("vendor_id", AnyText),
    Column("duration_ms", Integer),
    sqlite_with_rowid=False,
)
