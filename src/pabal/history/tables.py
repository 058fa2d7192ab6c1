"""The tables of message history and of the counts kept from it."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    column,
)

from pabal.infra.sql.columns import AnyText, Channels, MessageKey, PackedContent, SkippedFallbacks
from pabal.infra.sql.metadata import metadata, partial_index

ERASED = "erased"
"""In place of the status of a message that was erased."""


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
    Column("recipient_digest", BigInteger),
    Column("category", AnyText),
    # The rest follow from those above.
    Column("reference_digest", BigInteger),
    Column("caller_digest", BigInteger),
    Column("long_lived", Boolean, nullable=False),
    *(
        partial_index(
            f"messages_by_{name}",
            f"{name}_digest",
            "id",
            where=column(f"{name}_digest").is_not(None),
        )
        for name in ("recipient", "reference")
    ),
    # Only messages that 0.1.1 sent to a device token have no digest of their recipient.
    partial_index(
        "messages_by_masked_token", "to", "id", where=column("recipient_digest").is_(None)
    ),
    Index("messages_by_caller", "caller_digest", "id"),
    partial_index("messages_long_lived", "id", where=column("long_lived")),
    sqlite_with_rowid=False,
    postgresql_partition_by="RANGE (id)",
)


# Delivery events. There is no foreign key, since an event may arrive before its message.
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
    Column("address_digest", BigInteger),
    partial_index(
        "steps_by_address", "address_digest", where=column("address_digest").is_not(None)
    ),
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


# The next four tables hold blocks of messages, as `blocks.py` describes. `id` is a block's key.
message_blocks = Table(
    "message_blocks",
    metadata,
    Column("id", MessageKey, primary_key=True),
    # For retention: the latest of its messages' times.
    Column("expires_at", Double, nullable=False),
    Column("send_at", Double),
    Column("long_lived", Boolean, nullable=False),
    Column("events", LargeBinary, nullable=False),
    postgresql_partition_by="RANGE (id)",
)


# A write adds a part, so that earlier events are seldom rewritten.
step_blocks = Table(
    "step_blocks",
    metadata,
    Column("id", MessageKey, primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("events", LargeBinary, nullable=False),
    postgresql_partition_by="RANGE (id)",
)


# The ids of a block's messages that have one status and one caller.
block_statuses = Table(
    "block_statuses",
    metadata,
    Column("id", MessageKey, primary_key=True),
    Column("status", Text, primary_key=True),
    Column("caller_digest", BigInteger, primary_key=True),
    Column("members", LargeBinary, nullable=False),
    Index("block_statuses_by_status", "status", "id"),
    Index("block_statuses_by_caller", "caller_digest", "id"),
    Index("block_statuses_by_caller_and_status", "caller_digest", "status", "id"),
    postgresql_partition_by="RANGE (id)",
)


# Short hashes of a block's recipients, references and addresses, separated by commas. Its migration
# adds the inverted index `block_terms_index`, which `SqlBackend.rows_with_terms` reads.
block_terms = Table(
    "block_terms",
    metadata,
    Column("id", MessageKey, nullable=False),
    Column("terms", Text, nullable=False),
    Index("block_terms_by_block", "id"),
    postgresql_partition_by="RANGE (id)",
)

BLOCK_TABLES = (message_blocks, step_blocks, block_statuses, block_terms)


# Counts for the `step` seconds from `start`. An unknown dimension is empty.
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


# Those of `campaign_counts` that have a reason. Apart, so that 0.1.1 can still write that table.
campaign_reasons = Table(
    "campaign_reasons",
    metadata,
    Column("campaign_digest", BigInteger, primary_key=True),
    Column("second", BigInteger, primary_key=True),
    Column("status", Text, primary_key=True),
    Column("reason", Text, primary_key=True),
    Column("total", BigInteger, nullable=False),
)


campaign_opens = Table(
    "campaign_opens",
    metadata,
    Column("campaign_digest", BigInteger, primary_key=True),
    Column("second", BigInteger, primary_key=True),
    Column("total", BigInteger, nullable=False),
)


# When each message was first opened.
opens = Table(
    "opens",
    metadata,
    Column("id", MessageKey, primary_key=True),
    Column("at", Double, nullable=False),
    Column("keep_until", Double, nullable=False),
    Index("opens_by_expiry", "keep_until"),
)


# Sent messages, by second and by what a hold can select, with each one's offset in the second.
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
