"""The table of API keys."""

from sqlalchemy import (
    JSON,
    Column,
    Double,
    LargeBinary,
    Table,
)

from pabal.infra.sql.columns import AnyText
from pabal.infra.sql.metadata import metadata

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
