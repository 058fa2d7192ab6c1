"""The schema's `metadata`, and many of its tables. The others stand beside their queries.

A change to any of them needs a migration in `migrations/versions`.
Times are seconds since the Unix epoch. A column's `key` is the field that it stores.
"""

from typing import Any

from sqlalchemy import (
    Index,
    MetaData,
)

metadata = MetaData()


def partial_index(name: str, *columns: str, where: Any) -> Index:
    return Index(name, *columns, sqlite_where=where, postgresql_where=where)


# The rest hold work in progress. A row is deleted after its `keep_until`.
