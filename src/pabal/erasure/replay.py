"""Repeats erasures in a restored database, which has the erased people again.

An erasure leaves only digests. The names are found by hashing those that the database holds.
"""

import math
from collections.abc import Collection, Iterable, Iterator
from functools import partial

from sqlalchemy import Connection, select

from pabal.categories.tables import preferences
from pabal.consent.feed import feed
from pabal.erasure.messages import MessageEraser
from pabal.erasure.users import UserEraser
from pabal.history.blocks import in_batches
from pabal.history.erasure import ANY_APP, Recipient, erased_at
from pabal.history.rows import HistoryRows
from pabal.history.tables import message_blocks, messages
from pabal.infra.sql.backend import SqlBackend
from pabal.infra.sql.columns import digest, recipient_digest
from pabal.infra.sql.database import Database, Workload
from pabal.users.tables import devices, erasures, users

PastErasure = tuple[int, int, float, float]
"""A row of `erasures`: the digests of recipient and app, its time, and when it is forgotten."""

_TIME_LIMIT = 3600.0


class ErasureReplay:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._times: dict[tuple[int, int], float] = {}

    async def erase(self, past: Iterable[PastErasure]) -> None:
        """Repeat those of these erasures that the database lacks. After a failure, call again."""
        database = self._database
        self._times = await database.run(Workload.SLOW_READS, _erasure_times, _TIME_LIMIT)
        pending = {
            (recipient, app): (recipient, app, at, until)
            for recipient, app, at, until in sorted(past)
            if at > self._times.get((recipient, app), -math.inf)
        }
        if not pending:
            return
        find = partial(_names, database.backend, {recipient for recipient, _ in pending})
        for app, recipient in await database.run(Workload.SLOW_READS, find, _TIME_LIMIT):
            key = recipient_digest(*recipient)
            if found := pending.get((key, digest(app))) or pending.get((key, ANY_APP)):
                await self._erase_one(app, recipient, *found[2:])
        await database.run(
            Workload.CHANGES,
            lambda connection: database.backend.overwrite(connection, erasures, pending.values()),
            _TIME_LIMIT,
        )
        self._times |= {key: at for key, (_, _, at, _) in pending.items()}

    def erased_at(self, app: str | None, recipient: Recipient) -> float:
        """Return when a recipient was last erased in an app, or -inf. Call `erase` first."""
        scope = ANY_APP if app is None else digest(app)
        return erased_at(self._times, recipient_digest(*recipient), scope)

    async def _erase_one(self, app: str, recipient: Recipient, at: float, until: float) -> None:
        # Dated just before the original, so that it counts as pending until all are done.
        at = math.nextafter(at, -math.inf)
        if recipient[0] == "user":
            eraser = UserEraser(self._database, until - at, clock=lambda: at)
            await eraser.erase(app, recipient[1], in_every_app=False)
        else:
            await MessageEraser(self._database).erase(app, [recipient], at, until)


def _erasure_times(connection: Connection) -> dict[tuple[int, int], float]:
    return {(recipient, app): at for recipient, app, at, _ in connection.execute(select(erasures))}


def _names(
    backend: SqlBackend, digests: Collection[int], connection: Connection
) -> set[tuple[str, Recipient]]:
    """Return each app and recipient in the database that has one of these digests."""
    known = _known_recipients(backend, digests, connection)
    return {(app, to) for app, to in known if recipient_digest(*to) in digests}


def _known_recipients(
    backend: SqlBackend, digests: Collection[int], connection: Connection
) -> Iterator[tuple[str, Recipient]]:
    in_pieces = {"yield_per": 10_000}
    for query in (
        *(select(table.c.app, table.c.user_id) for table in (users, devices, preferences)),
        select(feed.c.app, feed.c.recipient).where(feed.c.kind == "user"),
    ):
        for app, user in connection.execute(query, execution_options=in_pieces):
            yield app, ("user", user)
    theirs = backend.one_of(messages.c.recipient_digest, list(digests))
    for app, kind, to in connection.execute(select(*messages.c["app", "kind", "to"]).where(theirs)):
        yield app, (kind, to)
    # The blocks' index is of the names themselves, so every block is read.
    rows = HistoryRows(backend, connection)
    for keys in in_batches(rows.ids(select(backend.as_hex(message_blocks.c.id)))):
        for block in rows.blocks.messages(keys).values():
            for app, kind, to in zip(block["app"], block["kind"], block["to"], strict=True):
                yield app, (kind, to)
