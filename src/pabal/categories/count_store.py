"""Counts messages against recipient limits in the database, exactly across processes.

A recipient has a tally as a user, and another for each of their addresses. A delivery must fit in
the tallies of both its address and its user, so neither a new user id for the same number nor a
new number for the same user gives a fresh allowance. A tally lists message ids, which is why a
retry, a replay, another device or a fallback does not count again.
"""

import time
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.msgpack import Decoder, encode
from sqlalchemy import Connection, select

from pabal.categories.recipients import users_reached
from pabal.categories.rules import (
    CountedMessage,
    RecipientLimit,
    Tally,
    add_to,
    has_room,
    needed_until,
)
from pabal.categories.tables import recipient_counts
from pabal.channels.registry import CHANNELS
from pabal.domain.messages import Delivery
from pabal.infra.sql.columns import digest
from pabal.infra.sql.database import TIME_LIMIT, Database, Workload

TallyKey = tuple[int, int]
"""The digests of a user or an address, and of a category."""

_MOST_USERS_OF_AN_ADDRESS = 20
"""A placeholder number can be in thousands of profiles. Its own tally still limits it."""

_decode_tally = Decoder(Tally).decode


class CountRequest(NamedTuple):
    """A delivery to count, and its category's limit."""

    delivery: Delivery
    limit: RecipientLimit
    allowed_at: float | None = None
    """Set if it was allowed while the database was unavailable. It then counts even if over."""

    def tally_keys(self, users: Sequence[str]) -> list[TallyKey]:
        """Return the tallies that it counts in, given the users whom it reaches."""
        message, channel = self.delivery.message, CHANNELS[self.delivery.message.channel]
        recipients = [
            _recipient(message.app, "user", user) for user in users[:_MOST_USERS_OF_AN_ADDRESS]
        ]
        if not (channel.to_devices and message.kind == "user"):
            address = channel.comparable(self.delivery.address)
            recipients.append(_recipient(message.app, "address", address))
        category = digest(message.category, "test" if message.test else "real")
        return [(recipient, category) for recipient in recipients]

    def count_in(self, tallies: Sequence[Tally], now: float) -> bool:
        """Add the message to the tallies if all have room, and return whether it may be sent."""
        message = self.delivery.message
        counted = CountedMessage(message.id, self.allowed_at or now, message.expires_at)
        if is_allowed := self.allowed_at is not None or has_room(tallies, counted, self.limit):
            add_to(tallies, counted, self.limit)
        return is_allowed


class CountResults(NamedTuple):
    allowed: list[bool]
    """Whether each request may be sent."""
    tallies: dict[TallyKey, Tally]
    """Those that the requests touched, as they now stand."""


class RecipientCountStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        upsert, key = database.backend.upsert(recipient_counts), recipient_counts.primary_key
        self._lock = upsert.on_conflict_do_update(
            index_elements=key, set_={"keep_until": recipient_counts.c.keep_until}
        ).returning(*recipient_counts.c["recipient", "category", "messages"])
        self._write = upsert.on_conflict_do_update(
            index_elements=key,
            set_={name: upsert.excluded[name] for name in ("messages", "keep_until")},
        ).returning(recipient_counts.c.recipient)  # With RETURNING, all rows go in one statement.

    async def count(
        self, requests: Sequence[CountRequest], *, is_urgent: bool, time_limit: float = TIME_LIMIT
    ) -> CountResults:
        """Count the requests in order, in one transaction. Repeating a request is harmless."""
        workload = Workload.FALLBACKS if is_urgent else Workload.FOLLOW_UP_WRITES
        return await self._database.run(workload, partial(self._count, requests), time_limit)

    async def would_allow(self, timed: Sequence[tuple[CountRequest, float]]) -> list[bool]:
        """Return whether each request would fit at its time, without counting any."""

        def read(connection: Connection) -> list[bool]:
            requests = [request for request, _ in timed]
            deliveries = [request.delivery for request in requests]
            users = users_reached(self._database.backend, connection, deliveries)
            all_keys = list(map(CountRequest.tally_keys, requests, users))
            c, recipients = recipient_counts.c, {key[0] for keys in all_keys for key in keys}
            theirs = self._database.backend.one_of(c.recipient, list(recipients))
            rows = connection.execute(select(c.recipient, c.category, c.messages).where(theirs))
            stored = {(recipient, category): tally for recipient, category, tally in rows}
            return [
                request.count_in([_decode_tally(stored[key]) for key in keys if key in stored], at)
                for (request, at), keys in zip(timed, all_keys, strict=True)
            ]

        return await self._database.run(Workload.FOLLOW_UP_READS, read)

    async def erase(self, app: str, user: str) -> None:
        """Delete a user's tallies.

        Those of their addresses are left to expire. Otherwise, erasing a throwaway user would
        reset the limit of any number.
        """
        theirs = recipient_counts.c.recipient == _recipient(app, "user", user)
        await self._database.change(recipient_counts.delete().where(theirs))

    def _count(self, requests: Sequence[CountRequest], connection: Connection) -> CountResults:
        deliveries = [request.delivery for request in requests]
        users = users_reached(self._database.backend, connection, deliveries)
        all_keys = list(map(CountRequest.tally_keys, requests, users))
        tallies = self._locked_tallies({key for keys in all_keys for key in keys}, connection)
        now = time.time()  # After the wait for the locks.
        allowed = []
        changed: dict[TallyKey, RecipientLimit] = {}
        for request, keys in zip(requests, all_keys, strict=True):
            allowed.append(request.count_in([tallies[key] for key in keys], now))
            if allowed[-1]:
                changed |= dict.fromkeys(keys, request.limit)
        rows = [
            _row(key, tallies[key], needed_until(tallies[key], limit))
            for key, limit in changed.items()
        ]
        if rows:
            connection.execute(self._write, rows)
        return CountResults(allowed, tallies)

    def _locked_tallies(
        self, keys: Collection[TallyKey], connection: Connection
    ) -> dict[TallyKey, Tally]:
        """Create or lock each row, in one order for all processes so that none deadlock."""
        rows = connection.execute(self._lock, [_row(key, (), 0.0) for key in sorted(keys)])
        return {(recipient, category): _decode_tally(tally) for recipient, category, tally in rows}


def _recipient(app: str, kind: str, name: str) -> int:
    return digest(len(app), app, kind, name)


def _row(key: TallyKey, tally: Iterable[CountedMessage], keep_until: float) -> dict[str, object]:
    recipient, category = key
    return {
        "recipient": recipient,
        "category": category,
        "messages": encode(tally),
        "keep_until": keep_until,
    }
