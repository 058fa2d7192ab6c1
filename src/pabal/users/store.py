"""How to reach a user other than by push, and which carrier serves a number."""

from collections.abc import Collection, Mapping

from sqlalchemy import Connection

from pabal.domain.messages import Carrier
from pabal.infra.sql.columns import digest, recipient_digest, unescape, user_digest
from pabal.infra.sql.database import Database, Workload
from pabal.users.device_store import AppUser
from pabal.users.rules import UserProfile as UserProfile
from pabal.users.rules import stored_profile
from pabal.users.tables import carriers, erasures, users


class UserStore:
    """Reads users' profiles, and keeps the carrier of each phone number."""

    def __init__(self, database: Database, reads: Workload = Workload.RECIPIENT_LOOKUPS) -> None:
        self._database = database
        self._reads = reads

    async def profiles(self, wanted: Collection[AppUser]) -> dict[AppUser, UserProfile]:
        """Return the profiles of those users who have one."""
        digests = [user_digest(app, user) for app, user in wanted]
        columns = list(users.c)[1:]
        rows = await self._database.look_up(users.c.user_digest, digests, columns, self._reads)
        return {(unescape(app), unescape(user)): stored_profile(*rest) for app, user, *rest in rows}

    async def carriers(self, phones: Collection[str]) -> dict[str, Carrier]:
        """Return the carrier of each number for which a receipt has named one."""
        by_id = {digest(phone): phone for phone in phones}
        rows = await self._database.look_up(carriers.c.id, list(by_id), list(carriers.c))
        return {by_id[key]: carrier for key, carrier in rows}

    async def learn_carriers(self, by_phone: Mapping[str, Carrier]) -> None:
        """Store the carriers that receipts named, except for the numbers of erased people."""
        phones = {recipient_digest("phone", phone): phone for phone in by_phone}
        backend, key = self._database.backend, erasures.c.recipient_digest

        def replace(connection: Connection) -> None:
            erased = {row[0] for row in backend.select_among(connection, [key], key, list(phones))}
            rows = {digest(p): by_phone[p] for known, p in phones.items() if known not in erased}
            connection.execute(carriers.delete().where(carriers.c.id.in_(rows)))
            backend.insert_new(connection, carriers, rows.items())

        if phones:
            await self._database.run(Workload.FOLLOW_UP_WRITES, replace)
