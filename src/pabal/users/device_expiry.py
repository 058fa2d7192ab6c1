"""Removes the devices that have not been registered again for a long time."""

import time
from collections import defaultdict
from functools import partial

from sqlalchemy import Connection, select

from pabal.domain.messages import Channel
from pabal.framework.wiring import Wiring
from pabal.infra.sql.database import Database, Workload
from pabal.settings.table import DAY
from pabal.users.lost_addresses import AddressesLost
from pabal.users.tables import device_expiry, devices

_DEVICES_PER_STEP = 2000
_TIME_LIMIT = 30.0


class DeviceExpiry:
    """Removes stale devices once a day, from whichever process gets there first.

    No device counts as older than the first call of `sweep` on this database. An upgrade therefore
    removes nothing until the apps have had the whole period to register their devices again.
    """

    def __init__(self, database: Database, days: int, on_addresses_lost: AddressesLost) -> None:
        self._database = database
        self._max_age = days * DAY
        self._on_addresses_lost = on_addresses_lost

    async def sweep(self, now: float) -> None:
        run = partial(self._database.run, Workload.FOLLOW_UP_WRITES, time_limit=_TIME_LIMIT)
        if not await run(partial(self._take_turn, now)):
            return
        after: bytes | None = b""
        while after is not None:
            after = await run(partial(self._remove_some, after, now - self._max_age))

    def _take_turn(self, now: float, connection: Connection) -> bool:
        self._database.backend.insert_new(connection, device_expiry, [(1, now, 0.0)])
        is_due = (
            device_expiry.c.swept_at <= now - DAY,
            device_expiry.c.counted_from < now - self._max_age,
        )
        claim = device_expiry.update().where(*is_due).values(swept_at=now)
        return connection.execute(claim).rowcount > 0

    def _remove_some(self, after: bytes, before: float, connection: Connection) -> bytes | None:
        """Remove the stale ones among the next devices. Return the last key, or None at the end."""
        key = devices.c.id
        following = select(key).where(key > after).order_by(key)
        last: bytes | None = connection.scalar(following.offset(_DEVICES_PER_STEP).limit(1))
        stale = following.where(devices.c.registered_at < before, *([key <= last] if last else []))
        # A locked device is being registered again.
        removal = devices.delete().where(key.in_(stale.with_for_update(skip_locked=True)))
        lost: dict[tuple[str, str], list[tuple[Channel, str]]] = defaultdict(list)
        for app, user, token in connection.execute(
            removal.returning(*devices.c["app", "user_id", "token"])
        ):
            lost[app, user].append(("push", token))
        for (app, user), tokens in lost.items():
            self._on_addresses_lost(self._database.backend, connection, app, user, tokens)
        return last


def add_device_expiry(wiring: Wiring, on_addresses_lost: AddressesLost) -> None:
    expiry = DeviceExpiry(wiring.backends.database, wiring.settings.devices.days, on_addresses_lost)
    wiring.repeat("devices.expire", 3600, lambda: expiry.sweep(time.time()))
