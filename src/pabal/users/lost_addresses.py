"""Records, as digests, the addresses that users lose, so that old data does not give them back."""

import time
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from sqlalchemy import Connection, select

from pabal.domain.messages import Channel
from pabal.domain.subscriptions import device_identity
from pabal.infra.sql.backend import SqlBackend
from pabal.infra.sql.columns import digest, user_digest
from pabal.settings.table import DAY
from pabal.users.tables import devices, lost_addresses, users

AddressesLost = Callable[[SqlBackend, Connection, str, str, Iterable[tuple[Channel, str]]], None]
"""Called, in the transaction, with an app, a user and the addresses that the user is losing."""

_KEEP_DEVICES_FOR = 30 * DAY
_KEEP_CONTACTS_FOR = 730 * DAY
"""A profile has no times, so only the record shows that a loss in an old export is not new."""
_CONTACT_COLUMNS: dict[Channel, str] = {"sms": "phone", "email": "email"}


class AddressLoss(NamedTuple):
    """A row of `lost_addresses`."""

    user_digest: int
    address_digest: int
    at: float
    keep_until: float


def address_digest(app: str, user: str, channel: Channel, address: str) -> int:
    """Hash an address with its user. The digest is stored, so a change needs a migration."""
    identity = device_identity(address) if channel == "push" else address
    return digest(len(app), app, len(user), user, channel, identity)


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
            losses = [
                AddressLoss(owner, address_digest(app, user, *each), now, now + _lifetime(each[0]))
                for each in lost
            ]
            backend.overwrite(connection, lost_addresses, {e[:2]: e for e in losses}.values())
            hook(backend, connection, app, user, lost)

    return record


def loss_times(backend: SqlBackend, connection: Connection, owners: list[int]) -> dict[int, float]:
    """Return when the users with these digests last lost each address, by `address_digest`."""
    columns = list(lost_addresses.c["address_digest", "at"])
    rows = backend.select_among(connection, columns, lost_addresses.c.user_digest, owners)
    return {row[0]: row[1] for row in rows}


def repeat_losses(
    backend: SqlBackend, connection: Connection, losses: Collection[AddressLoss]
) -> None:
    """Take these addresses from their users, unless the database knows of that loss or a later.

    A device that was registered after its loss stays.
    """
    owners = sorted({each.user_digest for each in losses})
    known_at = loss_times(backend, connection, owners)
    new = {
        each.address_digest: each
        for each in sorted(losses, key=lambda each: each.at)
        if each.at > known_at.get(each.address_digest, 0)
    }
    _remove_devices(backend, connection, owners, new)
    with_profiles = _clear_contacts(backend, connection, owners, new)
    # Not for the others, who may have been erased.
    if rows := [each for each in new.values() if each.user_digest in with_profiles]:
        backend.overwrite(connection, lost_addresses, rows)


def _remove_devices(
    backend: SqlBackend, connection: Connection, owners: list[int], losses: dict[int, AddressLoss]
) -> None:
    theirs = select(devices).where(backend.one_of(devices.c.user_digest, owners))
    for device in connection.execute(theirs.order_by(devices.c.id).with_for_update()).all():
        loss = losses.get(address_digest(device.app, device.user_id, "push", device.token))
        if loss and device.registered_at <= loss.at:
            connection.execute(devices.delete().where(devices.c.id == device.id))


def _clear_contacts(
    backend: SqlBackend, connection: Connection, owners: list[int], losses: dict[int, AddressLoss]
) -> set[int]:
    """Clear the lost phone numbers and email addresses. Return the owners who have a profile."""
    theirs = select(users).where(backend.one_of(users.c.user_digest, owners))
    locking = theirs.order_by(users.c.user_digest).with_for_update()
    profiles = connection.execute(locking).mappings().all()
    for profile in profiles:
        app, user = profile["app"], profile["user_id"]
        for channel, column in _CONTACT_COLUMNS.items():
            if profile[column] and address_digest(app, user, channel, profile[column]) in losses:
                key = [part == profile[part.name] for part in users.primary_key]
                connection.execute(users.update().where(*key).values({column: None}))
    return {profile["user_digest"] for profile in profiles}


def _lifetime(channel: Channel) -> float:
    return _KEEP_CONTACTS_FOR if channel in _CONTACT_COLUMNS else _KEEP_DEVICES_FOR
