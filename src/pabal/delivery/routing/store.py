"""Stores operators' weights, with who set them, and the state of the receipt breakers."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.json import decode
from sqlalchemy import Connection, Select, func, select

from pabal.delivery.routing.receipt_breaker import CarrierPath, ReceiptBreakerState
from pabal.delivery.routing.tables import route_changes, trust
from pabal.domain.messages import Channel
from pabal.domain.weights import Weights
from pabal.infra.sql.columns import as_json
from pabal.infra.sql.database import Database, Workload


class RouteChange(Struct, frozen=True):
    channel: Channel
    weights: Weights | None
    """None gives the channel back to the settings file."""
    changed_by: str
    changed_at: datetime
    version: int


class StoredRouting(NamedTuple):
    weights: dict[Channel, Weights]
    trust: dict[CarrierPath, ReceiptBreakerState]


class RoutingStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def set(
        self,
        channel: Channel,
        weights: Weights | None,
        by: str,
        now: float,
        version: int | None = None,
    ) -> bool:
        """Store a change. With a `version`, return False instead if another change has followed it.

        Repeating a change that is in force succeeds whatever the version, and stores nothing.
        """
        c = route_changes.c
        theirs = select(route_changes).where(c.channel == channel).limit(1)
        row = {"weights": weights and as_json(weights), "changed_by": by, "changed_at": now}

        def change(connection: Connection) -> bool:
            self._database.backend.lock(connection, f"weights.{channel}")
            latest = _changes(connection, theirs.order_by(c.id.desc()))
            if version not in (None, latest[0].version if latest else 0):
                return bool(latest) and latest[0].weights == weights
            connection.execute(route_changes.insert().values(channel=channel, **row))
            return True

        return await self._database.run(Workload.CHANGES, change)

    async def changes(self, channel: Channel, limit: int) -> list[RouteChange]:
        """Return a channel's latest changes of weights, newest first."""
        query = select(route_changes).where(route_changes.c.channel == channel)
        query = query.order_by(route_changes.c.id.desc()).limit(limit)
        return await self._database.run(
            Workload.SETTINGS_READS, lambda connection: _changes(connection, query)
        )

    async def read_current(self) -> StoredRouting:
        """Return the weights that operators have set, and every receipt breaker's state."""
        return await self._database.run(Workload.SETTINGS_READS, _read_current)

    async def set_trust(self, path: CarrierPath, verdict: ReceiptBreakerState) -> None:
        await self._database.change(
            self._database.backend.upsert(trust)
            .values((*path, *verdict))
            .on_conflict_do_update(index_elements=trust.primary_key, set_=verdict._asdict())
        )


def _read_current(connection: Connection) -> StoredRouting:
    latest = select(func.max(route_changes.c.id)).group_by(route_changes.c.channel)
    in_force = _changes(connection, select(route_changes).where(route_changes.c.id.in_(latest)))
    return StoredRouting(
        {change.channel: change.weights for change in in_force if change.weights},
        {
            CarrierPath(*row[:3]): ReceiptBreakerState(*row[3:])
            for row in connection.execute(select(trust))
        },
    )


def _changes(connection: Connection, query: Select[*tuple[Any, ...]]) -> list[RouteChange]:
    return [
        RouteChange(
            channel,
            text and decode(text, type=Weights),
            by,
            datetime.fromtimestamp(at, UTC),
            version,
        )
        for version, channel, text, by, at in connection.execute(query)
    ]
