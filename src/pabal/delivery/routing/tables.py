"""The tables of operators' weights and of the receipt breaker's state."""

from sqlalchemy import (
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    Table,
    Text,
)

from pabal.infra.sql.columns import AnyText
from pabal.infra.sql.metadata import metadata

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
