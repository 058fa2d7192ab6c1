"""Looks up when users were last erased."""

from collections.abc import Collection

from sqlalchemy import Connection

from pabal.infra.sql.backend import SqlBackend
from pabal.infra.sql.columns import digest, recipient_digest
from pabal.users.device_store import AppUser
from pabal.users.tables import erasures

_COLUMNS = list(erasures.c["recipient_digest", "app_digest", "at"])


def last_erased(
    backend: SqlBackend, connection: Connection, users: Collection[AppUser]
) -> dict[AppUser, float]:
    """Return the time of each user's last erasure, for those whose erasure is still on record."""
    digests = {user: recipient_digest("user", user) for _, user in users}
    rows = backend.select_among(connection, _COLUMNS, _COLUMNS[0], list(digests.values()))
    if not (times := {(recipient, app): at for recipient, app, at in rows}):
        return {}
    return {
        (app, user): at for app, user in users if (at := times.get((digests[user], digest(app))))
    }
