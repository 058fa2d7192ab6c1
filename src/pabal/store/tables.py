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
    false,
)

from pabal.store.columns import AnyText, Channels, MessageKey, PackedContent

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
    Column("fallback", Channels),
    Column("template", AnyText),
    Column("campaign", AnyText),
    Column("send_at", Double),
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
    Column("channel", Text, nullable=False, server_default="push"),
    Column("receipt", Boolean, nullable=False, server_default=false()),
    Column("carrier", Text),
    sqlite_with_rowid=False,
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
)

# Learned from receipts, by a digest of the number.
carriers = Table(
    "carriers",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("carrier", Text, nullable=False),
)

templates = Table(
    "templates",
    metadata,
    Column("name", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("wording", Text, nullable=False),
    Column("created_by", AnyText, nullable=False),
    Column("created_at", Double, nullable=False),
)

# A channel's latest row is in force. No weights means those of the settings file.
route_changes = Table(
    "route_changes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("channel", Text, nullable=False),
    Column("weights", Text),
    Column("changed_by", AnyText, nullable=False),
    Column("changed_at", Double, nullable=False),
    Index("route_changes_by_channel", "channel", "id"),
)

trust = Table(
    "trust",
    metadata,
    Column("channel", Text, primary_key=True),
    Column("provider", Text, primary_key=True),
    Column("audience", Text, primary_key=True),
    Column("trusted", Boolean, nullable=False),
    Column("since", Double, nullable=False),
)

# The rest hold work in progress. A row is deleted after its `keep_until`.

awaited = Table(
    "awaited",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("record", Text, nullable=False),
    Column("channel", Text, nullable=False),
    Column("provider", Text, nullable=False),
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
