"""The SQLAlchemy `metadata` on which every feature declares its tables.

A change to a table needs a migration in `migrations/versions`. Times are seconds since the Unix
epoch. Rows of a table with a `keep_until` column are deleted after that time.
"""

from typing import Any

from sqlalchemy import (
    Index,
    MetaData,
)

metadata = MetaData()


def partial_index(name: str, *columns: str, where: Any) -> Index:
    return Index(name, *columns, sqlite_where=where, postgresql_where=where)
