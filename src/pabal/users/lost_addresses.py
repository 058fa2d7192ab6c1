"""Records, as digests, the addresses that users lose, so that old data does not give them back."""

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, Table, func, select

from pabal.domain.messages import Channel
from pabal.domain.subscriptions import device_identity
from pabal.infra.sql.backend import SqlBackend
from pabal.infra.sql.columns import text_digest, user_digest
from pabal.settings.table import DAY
from pabal.users.erasure_times import last_erased
from pabal.users.tables import devices, lost_addresses, users

AddressesLost = Callable[[SqlBackend, Connection, str, str, Iterable[tuple[Channel, str]]], None]
"""Called, in the transaction, with an app, a user and the addresses that the user is losing."""

KEEP_DEVICES_FOR = 30 * DAY
_KEEP_CONTACTS_FOR = 730 * DAY
"""A profile has no times, so only the record shows that a loss in an old export is not new."""
_CONTACT_COLUMNS: dict[Channel, str] = {"sms": "phone", "email": "email"}
_TIME = attrgetter("at")


class AddressLoss(NamedTuple):
    """A row of `lost_addresses`."""

    address_digest: int
    user_digest: int
    at: float
    keep_until: float


def address_digest(app: str, channel: Channel, address: str) -> int:
    """Hash an address in an app. The digest is stored, so a change needs a migration."""
    identity = device_identity(address) if channel == "push" else address
    return text_digest(f"{len(app)} {app} {channel} {identity}")


def recording_losses(hook: AddressesLost) -> AddressesLost:
    """Return a hook that records each loss, and then calls this one."""

    def record(
        backend: SqlBackend,
        connection: Connection,
        app: str,
        user: str,
        addresses: Iterable[tuple[Channel, str]],
    ) -> None:
        if lost := list(addresses):
            owner, now = user_digest(app, user), time.time()
            lifetimes = {address_digest(app, *each): _lifetime(each[0]) for each in lost}
            rows = [(key, owner, now, now + lifetime) for key, lifetime in lifetimes.items()]
            backend.overwrite(connection, lost_addresses, rows)
            hook(backend, connection, app, user, lost)

    return record


def last_loss_time(connection: Connection) -> float:
    """Return when anyone last lost an address, or 0."""
    return connection.scalar(select(func.max(lost_addresses.c.at))) or 0.0


def losses_of(
    backend: SqlBackend, connection: Connection, addresses: list[int]
) -> list[AddressLoss]:
    """Return the recorded losses of the addresses with these digests, oldest first."""
    columns = list(lost_addresses.c)
    rows = backend.select_among(connection, columns, lost_addresses.c.address_digest, addresses)
    return sorted(map(AddressLoss._make, rows), key=_TIME)


def repeat_losses(
    backend: SqlBackend, losses: Collection[AddressLoss], connection: Connection
) -> None:
    """Take these addresses from their users, unless the database knows of that loss or a later.

    A device that was registered after its loss stays. So does all of a user who has signed up again
    since an erasure.
    """
    owners = sorted({each.user_digest for each in losses})
    # Profiles before devices, as an import locks them.
    profiles = _locked_rows(backend, connection, users, owners)
    their_devices = _locked_rows(backend, connection, devices, owners)
    names = {row.user_digest: (row.app, row.user_id) for row in [*profiles, *their_devices]}
    erased_at = last_erased(backend, connection, list(names.values()))
    known = losses_of(backend, connection, [each.address_digest for each in losses])
    known_at = {each[:2]: each.at for each in known}
    new = {
        each[:2]: each
        for each in sorted(losses, key=_TIME)
        if each.user_digest in names
        and each.at > max(known_at.get(each[:2], 0), erased_at.get(names[each.user_digest], 0))
    }

    def loss_of(row: Row[Any], channel: Channel, address: str | None) -> AddressLoss | None:
        return new.get((address_digest(row.app, channel, address or ""), row.user_digest))

    for profile in profiles:
        for channel, column in _CONTACT_COLUMNS.items():
            if loss_of(profile, channel, getattr(profile, column)):
                theirs = [part == getattr(profile, part.name) for part in users.primary_key]
                connection.execute(users.update().where(*theirs).values({column: None}))
    for device in their_devices:
        if (loss := loss_of(device, "push", device.token)) and device.registered_at <= loss.at:
            connection.execute(devices.delete().where(devices.c.id == device.id))
    if new:
        backend.overwrite(connection, lost_addresses, new.values())


def _locked_rows(
    backend: SqlBackend, connection: Connection, table: Table, owners: list[int]
) -> Sequence[Row[Any]]:
    theirs = select(table).where(backend.one_of(table.c.user_digest, owners))
    return connection.execute(theirs.order_by(*table.primary_key).with_for_update()).all()


def _lifetime(channel: Channel) -> float:
    return _KEEP_CONTACTS_FOR if channel in _CONTACT_COLUMNS else KEEP_DEVICES_FOR
