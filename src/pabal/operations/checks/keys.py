"""Finds the API keys that reach every app only because they are older than limits on apps."""

import time

from sqlalchemy import Connection

from pabal.infra.sql import schema
from pabal.keys.store import read_keys
from pabal.operations.findings import Finding, warning


def check_keys(connection: Connection) -> list[Finding]:
    if schema.is_behind(connection):  # The table may not exist yet.
        return []
    now = time.time()
    keys = [key for key in read_keys(connection) if key.is_live(now) and key.predates_apps]
    if not keys:
        return []
    return [
        warning(
            "keys.apps",
            "these keys reach every app: " + ", ".join(f"{key.name} ({key.id})" for key in keys),
            "Replace each: `pabal keys create NAME --app APP` (or --all-apps) with the same scopes,"
            " and then `pabal keys revoke ID`.",
        )
    ]
