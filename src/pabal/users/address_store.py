"""Looks up where a delivery to a user must go now, which may differ from when it was resolved."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from pabal.channels.registry import CHANNELS
from pabal.domain.messages import Carrier, Delivery
from pabal.domain.subscriptions import device_identity
from pabal.infra.sql.columns import unescape, user_digest
from pabal.infra.sql.database import Database, Workload
from pabal.users.store import UserProfile
from pabal.users.tables import devices, users


class CurrentAddress(NamedTuple):
    address: str
    carrier: Carrier | None = None


class AddressStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def current(
        self, deliveries: Sequence[Delivery], *, is_urgent: bool
    ) -> list[CurrentAddress | None]:
        """Return each delivery's address as its user has it now, or None if they have none.

        A push keeps its token for as long as the token is registered to that user, even if a
        provider has since called it dead, and a subscription gets its latest keys. Other channels
        get the address in the user's profile.
        """
        workload = Workload.RECIPIENT_LOOKUPS if is_urgent else Workload.FOLLOW_UP_READS
        return await self._database.run(workload, partial(self._current, deliveries))

    def _current(
        self, deliveries: Sequence[Delivery], connection: Connection
    ) -> list[CurrentAddress | None]:
        among = partial(self._database.backend.select_among, connection)
        messages = [delivery.message for delivery in deliveries]
        pushed = list(
            {user_digest(m.app, m.to) for m in messages if CHANNELS[m.channel].to_devices}
        )
        others = list(
            {user_digest(m.app, m.to) for m in messages if not CHANNELS[m.channel].to_devices}
        )
        registered: dict[tuple[str, str, str], str] = {}
        if pushed:
            columns = list(devices.c["app", "user_id", "token"])
            for row in among(columns, devices.c.user_digest, pushed):
                app, user, token = map(unescape, row)
                registered[app, user, device_identity(token)] = token
        columns = list(users.c["app", "user_id", "phone", "email", "carrier"])
        rows = among(columns, users.c.user_digest, others) if others else ()
        profiles = {
            (unescape(app), unescape(user)): UserProfile(phone, email, carrier=carrier)
            for app, user, phone, email, carrier in rows
        }

        def current(delivery: Delivery) -> CurrentAddress | None:
            message = delivery.message
            if CHANNELS[message.channel].to_devices:
                token = registered.get((message.app, message.to, device_identity(delivery.address)))
                return CurrentAddress(token) if token else None
            profile = profiles.get((message.app, message.to))
            address = CHANNELS[message.channel].user_address(message.to, profile)
            carrier = profile.carrier if profile else None
            return CurrentAddress(address, carrier) if address else None

        return list(map(current, deliveries))
