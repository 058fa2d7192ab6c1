"""Looks up the users who have an address, and users' time zones."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from sqlalchemy import Connection, func, select

from pabal.channels.registry import DEVICE_KINDS, channels_for
from pabal.consent.rules import Addressee, spelling_of
from pabal.domain.subscriptions import device_identity
from pabal.infra.sql.backend import SqlBackend, StoredRow
from pabal.infra.sql.columns import unescape, user_digest
from pabal.users.device_store import AppUser, device_id
from pabal.users.tables import devices, users

_EMAIL = func.lower(users.c.email)
_TO_PHONES, _TO_EMAILS = channels_for("phone"), channels_for("email")


def owners_of(
    backend: SqlBackend, connection: Connection, addressees: Sequence[Addressee]
) -> dict[tuple[str, str], list[str]]:
    """Return the sorted users who have each address, keyed by app and `spelling_of` it.

    A push addressed to a user is left out, since a device has only that one owner.
    """
    owners = defaultdict(list)
    for app, address, user in sorted(map(tuple, _rows(backend, connection, addressees))):
        owners[unescape(app), device_identity(address)].append(unescape(user))
    return owners


def time_zones_of(
    backend: SqlBackend, connection: Connection, wanted: Collection[AppUser]
) -> dict[AppUser, str | None]:
    if not wanted:
        return {}
    digests = [user_digest(app, user) for app, user in wanted]
    columns = list(users.c["app", "user_id", "time_zone"])
    rows = backend.select_among(connection, columns, users.c.user_digest, digests)
    return {(unescape(app), unescape(user)): zone for app, user, zone in rows if zone}


def _rows(
    backend: SqlBackend, connection: Connection, addressees: Sequence[Addressee]
) -> Iterator[StoredRow]:
    tokens = {device_id(a.app, a.kind, a.to) for a in addressees if a.kind in DEVICE_KINDS}
    phones = {a.address for a in addressees if a.channel in _TO_PHONES}
    emails = {spelling_of(a.channel, a.address) for a in addressees if a.channel in _TO_EMAILS}
    if tokens:
        query = select(*devices.c["app", "token", "user_id"])
        yield from backend.select_all(
            connection, query.where(backend.one_of_binary(devices.c.id, list(tokens)))
        )
    for address, wanted in ((users.c.phone, phones), (_EMAIL, emails)):
        if wanted:
            query = select(users.c.app, address, users.c.user_id).where(address.in_(wanted))
            yield from backend.select_all(connection, query)
