"""The schema's `metadata`, and many of its tables. The others stand beside their queries.

A change to any of them needs a migration in `migrations/versions`.
Times are seconds since the Unix epoch. A column's `key` is the field that it stores.
"""

from typing import Any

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
    column,
)

from pabal.store.columns import AnyText, Channels, MessageKey, PackedContent, SkippedFallbacks

metadata = MetaData()

ERASED = "erased"
"""In place of the status of a message that was erased."""


def _partial_index(name: str, *columns: str, where: Any) -> Index:
    return Index(name, *columns, sqlite_where=where, postgresql_where=where)


api_keys = Table(
    "api_keys",
    metadata,
    Column("id", AnyText, primary_key=True),
    Column("name", AnyText, nullable=False),
    Column("scopes", JSON, nullable=False),
    Column("digest", LargeBinary, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("revoked_at", Double),
    Column("limits", JSON),
    Column("expires_at", Double),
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
    Column("retirement_found_at", Double),
    Index("devices_by_user", "user_digest"),
    Index("devices_by_retirement", "retirement_found_at"),
)

# Spans in which a vendor called every token dead.
doubts = Table(
    "doubts",
    metadata,
    Column("app", AnyText, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("since", Double, primary_key=True),
    Column("until", Double, nullable=False),
    Column("keep_until", Double, nullable=False),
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
    Column("skipped_fallbacks", SkippedFallbacks),
    # The rest follow from those above.
    Column("recipient_digest", BigInteger),
    Column("reference_digest", BigInteger),
    Column("caller_digest", BigInteger),
    Column("long_lived", Boolean, nullable=False),
    *(
        _partial_index(
            f"messages_by_{name}",
            f"{name}_digest",
            "id",
            where=column(f"{name}_digest").is_not(None),
        )
        for name in ("recipient", "reference")
    ),
    Index("messages_by_caller", "caller_digest", "id"),
    _partial_index("messages_long_lived", "id", where=column("long_lived")),
    sqlite_with_rowid=False,
    postgresql_partition_by="RANGE (id)",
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
    Column("channel", Text, nullable=False),
    Column("receipt", Boolean, nullable=False),
    Column("carrier", Text),
    Column("lane", Text, nullable=False),
    Column("caller", AnyText),
    Column("campaign", AnyText),
    Column("waited_ms", Integer),
    sqlite_with_rowid=False,
    postgresql_partition_by="RANGE (message_id)",
)

# Apart from the messages, so that a change of status rewrites one narrow row.
statuses = Table(
    "statuses",
    metadata,
    Column("id", MessageKey, primary_key=True),
    Column("status", Text, nullable=False),
    Column("caller_digest", BigInteger),
    Index("statuses_by_status", "status", "id"),
    Index("statuses_by_caller", "caller_digest", "status", "id"),
    sqlite_with_rowid=False,
    postgresql_partition_by="RANGE (id)",
)

# `step` seconds from `start`. A dimension that is not known is empty.
rollups = Table(
    "rollups",
    metadata,
    Column("step", BigInteger, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    *(
        Column(name, Text, primary_key=True)
        for name in ("lane", "channel", "provider", "carrier", "measure", "value")
    ),
    Column("total", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# By the second in which the messages were accepted.
campaign_counts = Table(
    "campaign_counts",
    metadata,
    Column("campaign_digest", BigInteger, primary_key=True),
    Column("second", BigInteger, primary_key=True),
    Column("status", Text, primary_key=True),
    Column("total", BigInteger, nullable=False),
)

# Messages that got out, by all that a hold can select, with how far into the second each did.
sends = Table(
    "sends",
    metadata,
    Column("second", BigInteger, nullable=False),
    Column("lane", Text, nullable=False),
    Column("caller_digest", BigInteger),
    Column("template_digest", BigInteger),
    Column("campaign_digest", BigInteger),
    Column("total", Integer, nullable=False),
    Column("microseconds", Text, nullable=False),
    Index("sends_by_time", "second"),
)

erasures = Table(
    "erasures",
    metadata,
    Column("recipient_digest", BigInteger, primary_key=True),
    Column("app_digest", BigInteger, primary_key=True),
    Column("at", Double, nullable=False),
    Column("keep_until", Double, nullable=False),
    Index("erasures_by_expiry", "keep_until"),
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
