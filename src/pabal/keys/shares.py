"""Callers' shares of a lane, which are stored with their keys."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from sqlalchemy import Connection, select

from pabal.consumer import Fairness, Parts
from pabal.domain.tenants import tenants_of
from pabal.framework.wiring import Wiring
from pabal.infra.sql.database import Database, Workload
from pabal.keys.store import ApiKey, KeyStore
from pabal.keys.tables import api_keys

_REFRESH_INTERVAL = 2.0


def shares_by_caller(keys: Iterable[ApiKey], now: float) -> dict[str, int]:
    """Return the share of each caller that has a live key: the largest among those keys."""
    shares: dict[str, int] = {}
    for key in keys:
        if key.is_live(now):
            share = key.limits.share if key.limits else None
            shares[key.name] = max(shares.get(key.name, 1), share or 1)
    return shares


async def set_share(database: Database, caller: str, share: int) -> bool:
    """Store a share in all of a caller's keys. Returns False if it has none that is unrevoked."""
    keys = api_keys.c
    query = select(keys.id, keys.limits).where(keys.name == caller, keys.revoked_at.is_(None))

    def update(connection: Connection) -> bool:
        rows = connection.execute(query.with_for_update()).all()
        for key_id, limits in rows:
            changed = (limits or {}) | {"share": share}
            connection.execute(api_keys.update().where(keys.id == key_id).values(limits=changed))
        return bool(rows)

    return await database.run(Workload.CHANGES, update)


class CallerShares:
    """This process's copy of the shares. Get it with `wiring.shared(CallerShares)`.

    Shares are equal until they are first read, and stay as they were while the database is
    unavailable.
    """

    def __init__(self, wiring: Wiring) -> None:
        self._keys = KeyStore(wiring.backends.database)
        self._by_tenant: dict[object, int] = {}
        wiring.repeat("shares", _REFRESH_INTERVAL, self._refresh)

    def share_of(self, tenant: object) -> int:
        return self._by_tenant.get(tenant, 1)

    def fairness(
        self,
        tenant: Callable[[Any], str],
        concurrency: int | None = None,
        parts: Parts | None = None,
    ) -> Fairness:
        """Return the consumer option under which callers take turns, by their shares."""
        return Fairness(tenant, concurrency, share=self.share_of, parts=parts)

    async def _refresh(self) -> None:
        shares = shares_by_caller(await self._keys.list(), time.time())
        self._by_tenant = {
            tenant: share for caller, share in shares.items() for tenant in tenants_of(caller)
        }
