"""What became of each message. Rows are only ever added, so replays and order do not matter."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import repeat
from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import asdict
from sqlalchemy import Column, Connection, Dialect, TypeDecorator, func, select

from pabal.domain.events import Accepted, Step
from pabal.domain.stops import Selector
from pabal.store import tables
from pabal.store.database import TIME_LIMIT, Database, Workload

# A large batch gets longer, or it would run out of time on every replay.
_SLOWEST_ROWS_PER_SECOND = 5000


class History:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def write(self, accepted: Sequence[Accepted], steps: Sequence[Step]) -> None:
        """Stores all or nothing. Of two copies of a message or a step, the first stays.

        A step is identified by its `message_id`, `delivery_id`, `at` and `status`.
        """
        if count := len(accepted) + len(steps):
            await self._database.run(
                Workload.HISTORY_WRITES,
                partial(self._write, accepted, steps),
                time_limit=TIME_LIMIT + count / _SLOWEST_ROWS_PER_SECOND,
            )

    async def read(self, message_id: str) -> tuple[Accepted, list[Step]] | None:
        """A message and its steps, oldest first. None until the message itself is stored."""
        return await self._database.run(Workload.HISTORY_READS, partial(_read, message_id))

    async def count_sent(
        self, selector: Selector, since: float, split: float, until: float
    ) -> tuple[int, int]:
        """How many selected messages a vendor took between `since` and `split`, and after."""
        messages, steps = tables.messages.c, tables.steps.c
        conditions = [messages[name] == value for name, value in asdict(selector).items() if value]
        query = select(
            *(
                func.count(steps.message_id.distinct()).filter(when)
                for when in (steps.at < split, steps.at >= split)
            )
        ).where(
            steps.message_id == messages.id,
            steps.verdict == "sent",
            steps.at.between(since, until),
            *conditions,
        )
        counts = await self._database.run(Workload.HISTORY_READS, lambda c: c.execute(query).one())
        return counts[0], counts[1]

    def _write(
        self, accepted: Sequence[Accepted], steps: Sequence[Step], connection: Connection
    ) -> None:
        for table, events in ((tables.messages, accepted), (tables.steps, steps)):
            if events:
                columns = [_stored(column, events, connection.dialect) for column in table.columns]
                self._database.backend.insert_new(connection, table, zip(*columns, strict=True))


def _stored(column: Column[Any], events: Iterable[object], dialect: Dialect) -> Iterator[Any]:
    values = map(attrgetter(column.key), events)
    if isinstance(column.type, TypeDecorator):
        return map(column.type.process_bind_param, values, repeat(dialect))
    return values


def _read(message_id: str, connection: Connection) -> tuple[Accepted, list[Step]] | None:
    key, *fields = tables.messages.columns
    message = connection.execute(select(*fields).where(key == message_id)).first()
    if message is None:
        return None
    key, *fields = tables.steps.columns
    oldest_first = tables.steps.c["at", "delivery_id", "status"]
    rows = connection.execute(select(*fields).where(key == message_id).order_by(*oldest_first))
    steps = msgspec.convert([(message_id, *row) for row in rows], list[Step])
    return Accepted(message_id, *message), steps
