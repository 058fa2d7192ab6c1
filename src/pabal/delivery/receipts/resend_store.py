"""Short-lived copies of accepted texts, and the refusals of them that are being held back."""

from collections.abc import Collection, Iterable, Sequence

from msgspec.json import Decoder
from sqlalchemy import BigInteger, Column, Connection, Double, Index, Table, Text, bindparam, select

from pabal.delivery.receipts.resend_rules import HeldRefusal
from pabal.domain.messages import Delivery
from pabal.domain.receipts import Awaited, ReceivedReceipt, Ticket
from pabal.infra.sql.columns import as_json, digest
from pabal.infra.sql.database import Database, Workload
from pabal.infra.sql.metadata import metadata

resend_copies = Table(
    "resend_copies",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("message_id", Text, nullable=False),
    Column("delivery", Text, nullable=False),
    Column("refusal", Text),
    Column("held_until", Double),
    Column("keep_until", Double, nullable=False),
    Index("resend_copies_by_expiry", "keep_until"),
)

_rows = resend_copies.c
_decode_delivery = Decoder(Delivery).decode
_decode_refusal = Decoder(tuple[Awaited, ReceivedReceipt]).decode
_LONGEST_OUTAGE = 14 * 86_400
"""Only its row can end a held delivery, so the row outlasts a stop of the receipts stage."""


class ResendCopies:
    """Stores copies of accepted texts, so that another vendor can resend a refused one.

    Every change is harmless when repeated. Writers take their row locks in key order.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._backend = database.backend

    async def keep(self, deliveries: Iterable[Delivery], until: float) -> None:
        by_key = {digest(Ticket.of(each)): each for each in deliveries}
        rows = [
            (key, each.message.id, as_json(each), None, None, until)
            for key, each in sorted(by_key.items())
        ]
        if rows:
            await self._database.run(
                Workload.FOLLOW_UP_WRITES,
                lambda connection: self._backend.insert_new(connection, resend_copies, rows),
            )

    async def hold(
        self, refused: Sequence[tuple[Awaited, ReceivedReceipt]], until: float
    ) -> set[Ticket]:
        """Attach these refusals to their copies, and return the tickets that have a copy."""
        by_key = {digest(awaited.ticket): (awaited, report) for awaited, report in refused}
        update = resend_copies.update().where(_rows.id == bindparam("key"), _rows.refusal.is_(None))
        update = update.values(
            refusal=bindparam("pair"), held_until=until, keep_until=until + _LONGEST_OUTAGE
        )

        def attach(connection: Connection) -> set[Ticket]:
            if keys := _lock(connection, by_key):
                connection.execute(update, [{"key": k, "pair": as_json(by_key[k])} for k in keys])
            return {by_key[key][0].ticket for key in keys}

        return await self._database.run(Workload.FOLLOW_UP_WRITES, attach) if by_key else set()

    async def held(self, after: Ticket | None, limit: int) -> list[HeldRefusal]:
        """Return a page of the held refusals. `after` is the last of the page before."""
        query = select(_rows.delivery, _rows.refusal, _rows.held_until)
        query = query.where(_rows.refusal.is_not(None)).order_by(_rows.id).limit(limit)
        if after:
            query = query.where(_rows.id > digest(after))
        rows = await self._database.run(
            Workload.FOLLOW_UP_READS, lambda connection: self._backend.select_all(connection, query)
        )
        return [
            HeldRefusal(_decode_delivery(delivery), *_decode_refusal(refusal), until)
            for delivery, refusal, until in rows
        ]

    async def forget(self, tickets: Collection[Ticket]) -> None:
        def delete(connection: Connection) -> None:
            if keys := _lock(connection, [digest(ticket) for ticket in tickets]):
                connection.execute(resend_copies.delete().where(_rows.id.in_(keys)))

        if tickets:
            await self._database.run(Workload.FOLLOW_UP_WRITES, delete)


def erase_copies(connection: Connection, message_ids: Collection[str]) -> None:
    connection.execute(resend_copies.delete().where(_rows.message_id.in_(message_ids)))


def _lock(connection: Connection, keys: Collection[int]) -> Sequence[int]:
    found = select(_rows.id).where(_rows.id.in_(list(keys))).order_by(_rows.id)
    return connection.scalars(found.with_for_update()).all()
