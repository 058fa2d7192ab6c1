"""The `Fairness` option: tenants take turns, each within its own caps. No I/O and no clock.

Each tenant has a `TenantQueue` in every partition that has its records. The scheduler rotates over
tenants, and within a tenant over its queues. Taking turns only helps tenants whose records have
been read, so the reader never waits for a busy tenant: one that fills the buffer gets a backlog
(see `backlog`), and reading goes on past its records.
"""

import math
from collections import deque
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from heapq import heappop, heappush
from typing import cast

from pabal.consumer.backlog import MAX_BACKLOGS
from pabal.consumer.lease import Lease
from pabal.consumer.offset_map import OffsetMap
from pabal.consumer.options import ConsumerOptions, Fairness
from pabal.consumer.parts import SplittingQueue
from pabal.consumer.scheduler import Scheduler
from pabal.consumer.tenant_queue import TenantQueue
from pabal.consumer.timers import StartRateLimiter
from pabal.consumer.tracked_record import UNKNOWN_TENANT, TrackedRecord
from pabal.consumer.work import RESUME_AT, PartitionWork
from pabal.consumer.work_queue import WorkQueue
from pabal.log.interface import Partition

_KEYS_SHARE = 0.75  # of a partition's backlogs; the rest are kept for whole tenants
_SAMPLE = 32  # tenants from which the startable attempts of all are estimated


class FairWork(PartitionWork):
    """A partition's work, with a queue for each tenant."""

    queues: dict[Hashable, TenantQueue]  # type: ignore[assignment]
    _changed: dict[Hashable, TenantQueue]

    @property
    def ready(self) -> int:
        """Nonzero if any record is ready. It stops at the first tenant that has one."""
        return next(filter(None, (queue.ready for queue in self.queues.values())), 0)

    @property
    def startable_soon(self) -> int:
        return 0  # however much is ready, the next fetch may bring a tenant with nothing

    def queue_of(self, record: TrackedRecord) -> TenantQueue:
        tenant = record.tenant
        if (queue := self.queues.get(tenant)) is None:
            arguments = tenant, self, self.backlogs, self._options, self._restored_end
            split = self.parts and self.parts.split
            queue = SplittingQueue(*arguments, split) if split else TenantQueue(*arguments)
            self.queues[tenant] = queue
        self._changed[tenant] = queue
        return queue

    def take_changed_queues(self) -> Iterable[WorkQueue]:
        changed, self._changed = self._changed, {}
        return changed.values()

    def should_widen_window(self, *, only_if_worthwhile: bool) -> bool:
        if not self.held or self._widened_at == self._progress():
            return False
        loaded = sum(len(backlog.loaded) for backlog in self.backlogs)
        is_cheap = len(self.pending) - len(self.held) - loaded < self._safe_span() // 8
        return is_cheap or not only_if_worthwhile

    def should_defer(self) -> bool:
        if not self.may_defer or self._deferred_at == self._progress():
            return False
        return self._is_filling_up() or any(queue.is_blocked for queue in self.queues.values())

    def defer(self, running: Collection[TrackedRecord]) -> None:
        self._resize_backlogs()
        if is_filling_up := self._is_filling_up():
            self._defer_large_tenants()
        for queue in self.queues.values():
            if queue.is_blocked or (is_filling_up and not queue.ready and len(queue.records) > 1):
                self._changed[queue.tenant] = queue
                queue.defer_own_keys(int(self.backlogs.limit * _KEYS_SHARE) - len(self.backlogs))
        self._resize_backlogs()
        for queue in self.queues.values():
            queue.evict(running)
        self.slide_window()
        self._deferred_at = self._progress()

    def tidy(self) -> None:
        super().tidy()
        for tenant, queue in list(self.queues.items()):
            if queue.is_idle:
                del self.queues[tenant]
                self._changed.pop(tenant, None)
            elif queue.line and not queue.ready:  # other tenants may have made room for it
                self._changed[tenant] = queue

    def _is_filling_up(self) -> bool:
        return bool(self.held) or self.load >= RESUME_AT

    def _defer_large_tenants(self) -> None:
        queues = [queue for queue in self.queues.values() if queue.backlog is None]
        queues = [queue for queue in queues if queue.tenant is not UNKNOWN_TENANT]
        count = max(1, sum(len(queue.records) for queue in queues))
        size = max(1, sum(queue.records.bytes for queue in queues))
        shares = {
            queue: max(len(queue.records) / count, queue.records.bytes / size)
            for queue in queues
            if len(queue.records) - queue.running > 1
        }
        for queue in sorted(shares, key=shares.__getitem__, reverse=True):
            if shares[queue] >= 1 / MAX_BACKLOGS and len(self.backlogs) < self.backlogs.limit:
                queue.defer()

    def _create_queues(self) -> None:
        """Queues are made as their tenants appear."""
        self._changed = {}

    def _enqueue(self, records: list[TrackedRecord]) -> None:
        changed = self._changed
        for record in records:
            (changed.get(record.tenant) or self.queue_of(record)).join_line(record)


class _Tenant:
    """What the scheduler knows of a tenant, across all partitions."""

    __slots__ = ("has_turn", "key", "limiter", "queues", "running", "started")

    def __init__(self, key: Hashable, rate: float | None) -> None:
        self.key = key
        self.queues: deque[WorkQueue] = deque()  # its rotation
        self.running = 0  # attempts
        self.started = 0  # attempts in its present turn
        self.limiter = None if rate is None else StartRateLimiter(rate)
        self.has_turn = False  # it is in the rotation of tenants, or waits for its rate


class FairScheduler(Scheduler):
    """A `Scheduler` that gives turns to tenants, and applies their concurrency and rate caps."""

    def __init__(self, options: ConsumerOptions, fairness: Fairness) -> None:
        super().__init__(options)
        self._cap = fairness.concurrency or math.inf
        self._rate = fairness.rate
        self._share = fairness.share
        self._tenants: dict[Hashable, _Tenant] = {}
        self._turns: deque[_Tenant] = deque()  # includes every tenant that can start an attempt
        self._throttled: list[tuple[float, int, _Tenant]] = []  # a heap

    def create_work(
        self, partition: Partition, lease: Lease, restored: OffsetMap | None
    ) -> PartitionWork:
        return FairWork(partition, lease, restored, self._options)

    def claim(self, now: float) -> WorkQueue | None:
        turns, passed = self._turns, 0
        while passed < len(turns) and self.running < self._options.concurrency:
            tenant = turns.popleft()
            if tenant.limiter is not None and now < (due := tenant.limiter.next_start):
                heappush(self._throttled, (due, next(self._tie_breaker), tenant))
                self.wake_at(due)
            elif tenant.running >= self._cap:
                tenant.has_turn = False  # until one of its attempts ends
            elif queue := self._claim_from(tenant.queues, now):
                tenant.started += 1
                if turns and self._share and tenant.started < self._share(tenant.key):
                    turns.appendleft(tenant)
                else:
                    tenant.started = 0
                    turns.append(tenant)
                tenant.running += 1
                return queue
            elif tenant.queues:  # they wait for a topic's cap, or for a batch to fill
                turns.append(tenant)
                passed += 1
            else:
                tenant.has_turn = False
                if not tenant.running:
                    del self._tenants[tenant.key]
        return None

    def finish(self, queue: WorkQueue, record: TrackedRecord) -> None:
        super().finish(queue, record)
        self._update(queue)
        self._release_slot(queue)

    def settle(
        self, queue: WorkQueue, batch: Sequence[TrackedRecord], again: Mapping[TrackedRecord, float]
    ) -> None:
        super().settle(queue, batch, again)
        self._release_slot(queue)

    def startable(self, now: float) -> int:
        free, wanted = self._options.concurrency - self.running, 0
        for sampled, tenant in enumerate(self._turns):
            if wanted >= free or (wanted and sampled >= _SAMPLE):
                wanted = wanted * len(self._turns) // max(1, sampled)
                break
            attempts = int(min(self._startable_in(tenant.queues, now), self._cap - tenant.running))
            if tenant.limiter is not None and attempts > (allowed := tenant.limiter.allowance(now)):
                attempts = allowed
                self.wake_at(tenant.limiter.next_start)
            wanted += attempts
        return max(0, min(wanted, free))

    def release_due(self, now: float) -> float:
        while self._throttled and self._throttled[0][0] <= now:
            self._turns.append(heappop(self._throttled)[2])
        return min(super().release_due(now), self._throttled[0][0] if self._throttled else math.inf)

    def _release_slot(self, queue: WorkQueue) -> None:
        tenant = self._tenants[cast(TenantQueue, queue).tenant]
        tenant.running -= 1
        self._give_turn(tenant)

    def _give_turn(self, tenant: _Tenant) -> None:
        if not tenant.has_turn:
            tenant.has_turn = True
            self._turns.append(tenant)

    def _update(self, queue: WorkQueue) -> None:
        cast(TenantQueue, queue).top_up()
        super()._update(queue)

    def _enter_rotation(self, queue: WorkQueue) -> None:
        queue = cast(TenantQueue, queue)
        if (tenant := self._tenants.get(queue.tenant)) is None:
            tenant = self._tenants[queue.tenant] = _Tenant(queue.tenant, self._rate)
        queue.tenant_limiter = tenant.limiter
        tenant.queues.append(queue)
        self._give_turn(tenant)

    def _queues_in_rotation(self) -> Iterable[WorkQueue]:
        return (queue for tenant in self._turns for queue in tenant.queues)
