"""Which messages wait to fall back, and which of their deliveries have failed."""

from collections.abc import Sequence
from functools import partial

from msgspec.json import Decoder
from sqlalchemy import Connection

from pabal.delivery.fallback.rules import FallbackNotice, FallbackPlan
from pabal.delivery.fallback.tables import fallback_misses, fallback_plans
from pabal.infra.sql.columns import as_json, digest
from pabal.infra.sql.database import Database, Workload

_MARGIN = 60
"""A plan holds content, so it goes soon after its message has expired."""
_decode = Decoder(FallbackPlan).decode


class FallbackStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._backend = database.backend

    async def note(
        self, plans: Sequence[FallbackPlan], misses: Sequence[FallbackNotice]
    ) -> list[FallbackPlan]:
        """Store plans and failures, and return those of their plans whose deliveries all failed.

        A plan is returned each time until it is `finish`ed. Of two plans for a message and channel,
        the first is kept.
        """
        if not (plans or misses):
            return []
        await self._database.run(Workload.FALLBACKS, partial(self._insert, plans, misses))
        keys = list({*map(_plan_key, plans), *map(_miss_key, misses)})
        # With one writer, the fallbacks' thread is that of all writes.
        reads = Workload.FOLLOW_UP_READS if self._backend.has_one_writer else Workload.FALLBACKS
        return await self._database.run(reads, partial(self._due, keys))

    async def finish(self, plans: Sequence[FallbackPlan]) -> None:
        """Delete the content of plans whose next channel has started, so that none starts again."""
        done = fallback_plans.c.id.in_(list(map(_plan_key, plans)))
        emptying = fallback_plans.update().where(done).values(record=None)
        await self._database.run(
            Workload.FALLBACKS, lambda connection: connection.execute(emptying)
        )

    async def drop(self, notices: Sequence[FallbackNotice]) -> None:
        """Delete the content of these plans. A plan that arrives later is then not stored."""
        rows = sorted({_miss_key(n): n.expires_at + _MARGIN for n in notices}.items())

        def empty(connection: Connection) -> None:
            empty_rows = [(key, None, keep_until) for key, keep_until in rows]
            self._backend.insert_new(connection, fallback_plans, empty_rows)
            dropped = fallback_plans.c.id.in_([key for key, _ in rows])
            connection.execute(fallback_plans.update().where(dropped).values(record=None))

        if rows:
            await self._database.run(Workload.FALLBACKS, empty)

    def _insert(
        self,
        plans: Sequence[FallbackPlan],
        misses: Sequence[FallbackNotice],
        connection: Connection,
    ) -> None:
        plan_rows = [(_plan_key(p), as_json(p), p.message.expires_at + _MARGIN) for p in plans]
        miss_rows = [(_miss_key(m), m.delivery_id, m.expires_at + _MARGIN) for m in misses]
        self._backend.insert_new(connection, fallback_plans, plan_rows)
        self._backend.insert_new(connection, fallback_misses, miss_rows)

    def _due(self, keys: list[int], connection: Connection) -> list[FallbackPlan]:
        among, plans, misses = self._backend.select_among, fallback_plans.c, fallback_misses.c
        missed = set(
            map(tuple, among(connection, [misses.id, misses.delivery_id], misses.id, keys))
        )
        rows = among(connection, [plans.id, plans.record], plans.id, keys)
        waiting = [(key, _decode(record)) for key, record in rows if record]
        return [plan for key, plan in waiting if all((key, d) in missed for d in plan.deliveries)]


def _plan_key(plan: FallbackPlan) -> int:
    return digest(plan.message.id, plan.message.channel)


def _miss_key(miss: FallbackNotice) -> int:
    return digest(miss.message_id, miss.channel)
