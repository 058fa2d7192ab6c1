"""Brings each awaited delivery together with its receipts, whichever comes first."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any

from msgspec.json import Decoder
from msgspec.structs import replace
from sqlalchemy import BigInteger, Connection, case, cast, func, select

from pabal.delivery.receipts import tables
from pabal.delivery.routing.receipt_breaker import ReceiptCount
from pabal.domain.receipts import Awaited, Receipt, ReceivedReceipt, Result, Ticket
from pabal.infra.sql.columns import as_json, digest
from pabal.infra.sql.database import Database, Workload

Pair = tuple[Awaited, ReceivedReceipt]

KEEP_FOR = 3600
"""Seconds in which a second receipt, or the send that a receipt overtook, still finds the first."""

_rows = tables.awaited.c
_decode_awaited = Decoder(Awaited).decode
_decode_report = Decoder(ReceivedReceipt).decode
_LONGEST_PAUSE = 3600.0
_LONGEST_WAIT = 14 * 86_400  # Ends the rows of a provider that is no longer there to poll.


class ReceiptStore:
    """Stores sends that await receipts, and receipts that await sends. Writes are idempotent."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._backend = database.backend

    async def pair(
        self,
        awaited: Sequence[Awaited],
        reports: Sequence[ReceivedReceipt],
        poll_after: float,
        until: float,
    ) -> list[Pair]:
        """Store sends and receipts, and return every complete pair that includes one of them.

        A receipt, or a send that went unanswered, waits for its other half until the time `until`.
        """
        await self._database.run(
            Workload.FOLLOW_UP_WRITES, partial(self._insert, awaited, reports, poll_after, until)
        )
        # Read after the commit, so that of two processes with a half each, the later sees both.
        keys = {_key(each.ticket, each.provider) for each in awaited}
        keys |= {_key(each.receipt.ticket, each.provider) for each in reports}
        return await self._database.run(Workload.FOLLOW_UP_READS, partial(self._pairs, list(keys)))

    async def settle(
        self, ended: Iterable[tuple[Awaited, ReceivedReceipt | None]], until: float
    ) -> None:
        """Stop polling for these sends, and keep their results until `until` to be counted."""
        groups: defaultdict[tuple[Any, Any], list[int]] = defaultdict(list)
        for awaited, report in ended:
            receipt = (report.receipt.result, report.receipt.carrier) if report else (None, None)
            groups[receipt].append(_row_id(awaited))

        def update(connection: Connection) -> None:
            if len(groups) > 1:  # Writers that all take their locks in key order cannot deadlock.
                every = select(_rows.id).where(_rows.id.in_(list(chain(*groups.values()))))
                connection.execute(every.order_by(_rows.id).with_for_update()).all()
            for (result, carrier), ids in groups.items():
                connection.execute(
                    tables.awaited.update()
                    .where(_rows.id.in_(ids), _rows.result.is_distinct_from(Result.DELIVERED))
                    .values(
                        result=func.coalesce(result, _rows.result),
                        reported_carrier=func.coalesce(carrier, _rows.reported_carrier),
                        poll_at=None,
                        keep_until=until,
                    )
                )

        if groups:
            await self._database.run(Workload.FOLLOW_UP_WRITES, update)

    async def claim_due(self, provider: str, now: float, pause: float, limit: int) -> list[Awaited]:
        """Return the sends to poll for, and postpone each by half its age, or at least `pause`."""
        due = select(_rows.id, _rows.record).where(_rows.provider == provider, _rows.poll_at <= now)
        due = due.order_by(_rows.poll_at).limit(limit)
        half_age = (now - _rows.sent_at) / 2
        wait = case(
            (half_age < pause, pause), (half_age > _LONGEST_PAUSE, _LONGEST_PAUSE), else_=half_age
        )

        def claim(connection: Connection) -> list[Awaited]:
            rows = self._backend.select_all(connection, due.with_for_update(skip_locked=True))
            if rows:
                claimed = _rows.id.in_([row[0] for row in rows])
                connection.execute(
                    tables.awaited.update().where(claimed).values(poll_at=now + wait)
                )
            return [_decode_awaited(record) for _, record in rows]

        return await self._database.run(Workload.FOLLOW_UP_WRITES, claim)

    async def counts(self, since: float, slot: float) -> list[ReceiptCount]:
        """Count the sends since `since` by provider, carrier, result and `slot` seconds.

        A recipient counts once for each result, so that one phone cannot open a breaker.
        """
        names = "channel", "provider", "known_carrier", "reported_carrier", "result"
        latest = select(*_rows[names], func.max(_rows.sent_at).label("sent_at"))
        once = (
            latest.where(_rows.sent_at >= since)
            .group_by(*_rows[names], _rows.recipient)
            .subquery()
            .c
        )
        # PostgreSQL's cast rounds and SQLite's cuts off; rounding first makes them agree.
        number = cast(func.round(once.sent_at / slot - 0.5), BigInteger).label("slot")
        query = select(*once[names], number, func.count()).group_by(*once[names], number)
        rows = await self._database.run(
            Workload.FOLLOW_UP_READS, lambda connection: self._backend.select_all(connection, query)
        )
        return [
            ReceiptCount(
                channel, provider, known, reported, at * slot, result and Result(result), count
            )
            for channel, provider, known, reported, result, at, count in rows
        ]

    def _insert(
        self,
        awaited: Sequence[Awaited],
        reports: Sequence[ReceivedReceipt],
        poll_after: float,
        until: float,
        connection: Connection,
    ) -> None:
        if awaited:
            rows = [_awaited_row(each, poll_after, until) for each in awaited]
            self._backend.insert_new(connection, tables.awaited, rows)
        if reports:
            rows = [
                (_key(r.receipt.ticket, r.provider), _finding(r.receipt), as_json(r), until)
                for r in reports
            ]
            self._backend.insert_new(connection, tables.reports, rows)

    def _pairs(self, keys: list[int], connection: Connection) -> list[Pair]:
        among, stored = self._backend.select_among, tables.reports.c
        reports = defaultdict(list)
        for key, record in among(connection, [stored.id, stored.record], stored.id, keys):
            reports[key].append(_decode_report(record))
        ids = [key | unanswered for key in reports for unanswered in (0, 1)]
        return [
            (_decode_awaited(record), report)
            for row_id, record in among(connection, [_rows.id, _rows.record], _rows.id, ids)
            for report in reports[row_id & ~1]
        ]


def _key(ticket: Ticket, provider: str) -> int:
    return digest(ticket, provider) & ~1


def _finding(receipt: Receipt) -> str:
    """Return what tells a delivery's receipts apart: their result, and their attempt."""
    result = receipt.result.value
    return f"{result} {digest(receipt.vendor_id)}" if receipt.vendor_id else result


def _row_id(awaited: Awaited) -> int:
    """Return a send's key. The lowest bit tells an unanswered send from its accepted retry."""
    return _key(awaited.ticket, awaited.provider) | awaited.unanswered


def _awaited_row(awaited: Awaited, poll_after: float, until: float) -> tuple[object, ...]:
    route, recipient = (
        (awaited.channel, awaited.provider),
        (digest(awaited.address), awaited.carrier),
    )
    facts = _row_id(awaited), as_json(replace(awaited, copy=None)), *route, *recipient
    if awaited.unanswered:  # Neither counted nor polled for.
        return *facts, None, None, None, None, until
    return *facts, None, awaited.sent_at, None, awaited.sent_at + poll_after, until + _LONGEST_WAIT
