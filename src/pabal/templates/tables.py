"""The table of template versions."""

from sqlalchemy import (
    Column,
    Double,
    Integer,
    Table,
    Text,
)

from pabal.infra.sql.columns import AnyText
from pabal.infra.sql.metadata import metadata

templates = Table(
    "templates",
    metadata,
    Column("name", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("wording", Text, nullable=False),
    Column("created_by", AnyText, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("archived_at", Double),
)
