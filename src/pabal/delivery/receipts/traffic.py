"""Counts over the sends that are kept for their receipts: those overdue, and those by carrier."""

import time
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from msgspec import Meta, Struct
from sqlalchemy import BigInteger, ColumnElement, Select, case, cast, func, select

from pabal.channels.registry import CHANNELS
from pabal.delivery.receipts import tables
from pabal.delivery.routing.receipt_breaker import MISSING_AFTER
from pabal.domain.messages import LANES, Carrier
from pabal.history.stats import Dimension
from pabal.infra.sql.database import Database, Workload
from pabal.settings import Settings

_rows = tables.awaited.c
_DIMENSIONS: dict[Dimension, ColumnElement[Any]] = {
    # The lane has no column. Quotes inside the record's strings are escaped, so this is exact.
    "lane": case(*((_rows.record.contains(f'"lane":"{lane}"'), lane) for lane in LANES)),
    "channel": _rows.channel,
    "provider": _rows.provider,
    "carrier": func.coalesce(_rows.known_carrier, ""),
}


class CarrierVolume(Struct):
    """The texts that one provider accepted for one carrier's numbers."""

    provider: str
    carrier: Annotated[Carrier | None, Meta(description="Null if no receipt has named it.")]
    texts: int
    unknown_when_sent: Annotated[
        int, Meta(description="Of those, the texts that no weights by carrier could apply to.")
    ]


class ReceiptTraffic:
    """Reads counts of recent sends from the table in which they await their receipts."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings = settings
        self._database = database

    async def overdue(
        self, span: range, by: Sequence[Dimension], only: Mapping[Dimension, str]
    ) -> Sequence[Sequence[Any]]:
        """Count the sends whose receipt is overdue, as rows of (start, the dimensions `by`, count).

        Each counts in the step in which it was sent, until its receipt comes or is given up on.
        """
        due = time.time() - self._settings.receipts.window * MISSING_AFTER
        # PostgreSQL's cast rounds and SQLite's cuts off; rounding first makes them agree.
        start = cast(func.round(_rows.sent_at / span.step - 0.5), BigInteger) * span.step
        sends = select(start.label("start"), *(_DIMENSIONS[name].label(name) for name in by))
        # The first two conditions let an index skip the many sends that have their receipt.
        columns = (
            sends.where(_rows.provider.in_(list(self._settings.providers)), _rows.poll_at > 0)
            .where(_rows.sent_at >= span.start, _rows.sent_at < min(span.stop, due))
            .where(*(_DIMENSIONS[name] == value for name, value in only.items()))
            .subquery()
            .c
        )
        return await self._read(select(*columns, func.count()).group_by(*columns))

    async def by_carrier(self, since: float) -> list[CarrierVolume]:
        """Count the texts accepted since `since`, which can be up to an hour ago."""
        channels = [name for name, channel in CHANNELS.items() if channel.has_carriers]
        groups = _rows.provider, func.coalesce(_rows.reported_carrier, _rows.known_carrier)
        query = select(*groups, func.count(), func.count() - func.count(_rows.known_carrier))
        query = query.where(_rows.sent_at >= since, _rows.channel.in_(channels)).group_by(*groups)
        volumes = [CarrierVolume(*row) for row in await self._read(query)]
        return sorted(volumes, key=lambda each: (each.provider, each.carrier or ""))

    async def _read(self, query: Select[*tuple[Any, ...]]) -> Sequence[Sequence[Any]]:
        return await self._database.run(
            Workload.HISTORY_READS, lambda connection: connection.execute(query).all()
        )
