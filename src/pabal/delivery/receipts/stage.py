"""The receipts stage: closes each delivery by its receipt, and polls for those that do not come."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import convert, to_builtins
from msgspec.structs import replace

from pabal.channels.registry import CHANNELS
from pabal.consent.opt_out_poller import OptOutPoller
from pabal.consent.rules import ConsentLevel, ConsentStatement, ConsentSubject
from pabal.consent.store import ConsentStore
from pabal.consumer import Batch, Record
from pabal.delivery.completion import complete_by_receipt
from pabal.delivery.dedup import dedup_marker
from pabal.delivery.receipts import resend_rules as resends
from pabal.delivery.receipts.carrier_lookup import CarrierLookup
from pabal.delivery.receipts.resend_store import ResendCopies
from pabal.delivery.receipts.store import KEEP_FOR, Pair, ReceiptStore
from pabal.delivery.records import RecordBuilder
from pabal.delivery.routing import receipt_breaker
from pabal.delivery.routing.adapter_reload import follow_credentials
from pabal.delivery.routing.call_budget import call_budgets
from pabal.delivery.routing.slots import (
    open_vendors,
)
from pabal.delivery.routing.store import RoutingStore
from pabal.delivery.send.deadlines import GRACE
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import LANES, Delivery
from pabal.domain.receipts import (
    Awaited,
    Receipt,
    ReceiptBatch,
    ReceivedReceipt,
    Result,
    past_deadline,
)
from pabal.domain.replays import replay_event
from pabal.framework.backends import Backends
from pabal.framework.backlog import StageLagReader
from pabal.framework.records import value_of
from pabal.framework.topics import Topics
from pabal.framework.wiring import Wiring
from pabal.infra import metrics
from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.state.interface import StateUnavailable
from pabal.infra.tasks import in_own_task
from pabal.log import LogUnavailable
from pabal.providers.adapter_errors import report_adapter_error
from pabal.providers.vendor import Vendor
from pabal.users.store import UserStore

logger = logging.getLogger(__name__)

_BATCH_SIZE = 1000
_POLL_TIME_LIMIT = 10
_TIME_TO_COMMIT = 2


class ReceiptStage:
    """Pairs receipts with their sends, ends those deliveries, and updates the receipt breakers."""

    def __init__(
        self,
        window: float,
        apps: Collection[str],
        topics: Topics,
        backends: Backends,
        backlogs: StageLagReader,
    ) -> None:
        self._backlogs = backlogs
        self._window = window
        self._apps = apps
        self._records = RecordBuilder(topics)
        self._log, self._state = backends.log, backends.state
        self._receipts = ReceiptStore(backends.database)
        self._routes = RoutingStore(backends.database)
        self._users = UserStore(backends.database)
        self._resends = ResendCopies(backends.database)
        self._consents = ConsentStore(backends.database)
        self._carrier_lookups: list[CarrierLookup] = []
        self._listening_since = time.time()
        self._behind_at = 0.0

    async def handle(self, records: Sequence[Record[ReceiptBatch]]) -> None:
        batches = list(map(value_of, records))
        awaited = [each for some in batches for each in some.awaited]
        reports = [each for some in batches for each in some.reports]
        await self._record_opt_outs(
            [(r.receipt.opted_out, r) for r in reports if r.receipt.opted_out]
        )
        reports = [report for report in reports if not report.receipt.opted_out]
        for start in range(0, max(len(awaited), len(reports)), _BATCH_SIZE):
            await self._pair(
                awaited[start : start + _BATCH_SIZE], reports[start : start + _BATCH_SIZE]
            )

    async def publish(self, reports: Sequence[ReceivedReceipt]) -> None:
        """Append polled receipts to the log, from where they are handled like any others."""
        await self._log.append(self._records.to_receipts(reports))

    async def poll(self, vendor: Vendor[Any]) -> None:
        """Ask a vendor for its overdue receipts, and end the deliveries past its deadline."""
        pause, due = self._window * receipt_breaker.FIRST_POLL, None
        while due is None or len(due) == _BATCH_SIZE:
            due = await self._receipts.claim_due(vendor.name, time.time(), pause, _BATCH_SIZE)
            if not due:
                return
            receipts = await polled(vendor, due)
            now = time.time()
            reports = [ReceivedReceipt(vendor.name, now, receipt) for receipt in receipts]
            await self.publish(reports)
            lost = past_deadline(now - (vendor.receipt_deadline or 0), due, receipts)
            await self._close([(each, None) for each in lost])

    def look_up_carriers_at(self, name: str, vendors: Mapping[str, Vendor[Any]]) -> CarrierLookup:
        """Start queueing a vendor's texts of unknown carrier, and return the look-up to run."""
        lookup = CarrierLookup(name, lambda sends: polled(vendors[name], sends), self._users)
        self._carrier_lookups.append(lookup)
        return lookup

    async def update_breakers(self) -> None:
        """Open or close each receipt breaker, then decide on the refusals that are held back.

        Sends from before an outage of our own are ignored, since their receipts could not be
        received.
        """
        now, window = time.time(), self._window
        since = max(now - window * receipt_breaker.LOOK_BACK, self._listening_since)
        try:
            await self._log.ping()
            counts = await self._receipts.counts(since, window * receipt_breaker.SLOT)
            before = (await self._routes.read_current()).trust
            changes = receipt_breaker.evaluate(before, self._evidence(counts), now, window)
            if not all(each.trusted for each in changes.values()) and await self._is_behind():
                self._behind_at = now
                changes = receipt_breaker.evaluate(before, self._evidence(counts), now, window)
        except (LogUnavailable, StoreUnavailable):
            self._listening_since = time.time()
            raise
        for path, verdict in changes.items():
            await self._routes.set_trust(path, verdict)
            if verdict.trusted:
                logger.info("a vendor's receipts are trusted again", extra=path._asdict())
            else:
                logger.error("a vendor's receipts are failing or missing", extra=path._asdict())
        await self._release_refusals(before | changes, now)

    def _evidence(
        self, counts: Sequence[receipt_breaker.ReceiptCount]
    ) -> list[receipt_breaker.ReceiptCount]:
        """Leave out receipts that look missing only because this stage had a backlog."""
        return [
            receipt_count
            for receipt_count in counts
            if receipt_count.result or receipt_count.sent_at > self._behind_at
        ]

    async def _is_behind(self) -> bool:
        """Return whether any process has a backlog of receipts, which then only look missing."""
        lags = await self._backlogs.read(f"receipts.{lane}" for lane in LANES)
        oldest = max(lag.oldest_age or 0 for lag in lags.values())
        return oldest > self._window * receipt_breaker.FIRST_POLL + _TIME_TO_COMMIT

    async def _pair(self, awaited: list[Awaited], reports: list[ReceivedReceipt]) -> None:
        """Store sends and receipts, and end each delivery that now has both."""
        now = time.time()
        users = self._users
        known = await users.carriers(
            {a.address for a in awaited if CHANNELS[a.channel].has_carriers}
        )
        awaited = [replace(a, carrier=a.carrier or known.get(a.address)) for a in awaited]
        poll_after = self._window * receipt_breaker.FIRST_POLL
        copies = [each.copy for each in awaited if each.copy and not each.unanswered]
        await self._resends.keep(copies, now + self._window * resends.COPY_KEPT_FOR)
        pairs = await self._receipts.pair(awaited, reports, poll_after, now + KEEP_FOR)
        await self._record_opt_outs(
            [(a.address, r) for a, r in pairs if r.receipt.result is Result.OPTED_OUT]
        )
        pairs = [(each, report) for each, report in pairs if each.is_closed_by(report.receipt)]
        await self._prevent_retries([each for each, _ in pairs if each.unanswered], now)
        await self._close(await self._hold_refusals(pairs, now))
        for lookup in self._carrier_lookups:
            lookup.add(pairs)
        await users.learn_carriers(
            {
                each.address: report.receipt.carrier
                for each, report in pairs
                if report.receipt.carrier and report.receipt.carrier != each.carrier
            }
        )

    async def _hold_refusals(self, pairs: list[Pair], now: float) -> list[Pair]:
        """Hold back the refusals that may prove to be the vendor's fault, and return the rest."""
        doubtful = [pair for pair in pairs if resends.is_doubtful(pair[1].receipt)]
        until = now + self._window * resends.REFUSAL_HELD_FOR
        tickets = await self._resends.hold(doubtful, until)
        held = {pair for pair in doubtful if pair[0].ticket in tickets}
        await self._receipts.settle(held, now + KEEP_FOR)  # They are evidence meanwhile.
        return [pair for pair in pairs if pair not in held]

    async def _release_refusals(
        self,
        paths: Mapping[receipt_breaker.CarrierPath, receipt_breaker.ReceiptBreakerState],
        now: float,
    ) -> None:
        """Resend what a faulty vendor refused, and make final the refusals held long enough."""
        after = None
        while page := await self._resends.held(after, _BATCH_SIZE):
            decided = [(held, held.resend(paths, now)) for held in page]
            ended = [(h.awaited, h.report) for h, again in decided if again or now >= h.until]
            await self._close(ended, [again for _, again in decided if again])
            after = page[-1].awaited.ticket

    async def _record_opt_outs(self, opt_outs: list[tuple[str, ReceivedReceipt]]) -> None:
        """Record each address's refusal of advertisements in every app, as apps share vendors."""
        refusals = [
            (
                ConsentSubject.of_address(app, address),
                ConsentStatement(ConsentLevel.REFUSED, report.at, f"vendor:{report.provider}"),
            )
            for address, report in opt_outs
            for app in self._apps
        ]
        for start in range(0, len(refusals), _BATCH_SIZE):
            await self._consents.record(refusals[start : start + _BATCH_SIZE], by=None)

    async def _prevent_retries(self, delivered: list[Awaited], now: float) -> None:
        """Write dedup markers for unanswered sends that were delivered, to stop their retries."""
        markers = [
            dedup_marker(message, delivery, FinalOutcome.HANDED_OVER, expiry, now)
            for message, delivery, expiry, _ in (each.ticket for each in delivered)
        ]
        if markers:
            with suppress(StateUnavailable):
                await self._state.write_markers(markers)

    async def _close(
        self,
        ended: Sequence[tuple[Awaited, ReceivedReceipt | None]],
        resent: Sequence[Delivery] = (),
    ) -> None:
        """Write the final events of `ended`, send `resent` again, and stop polling for them."""
        if not ended:
            return
        now = time.time()
        completions = [complete_by_receipt(awaited, report, now) for awaited, report in ended]
        # The resends' events come first, so that their messages never look final in between.
        records = self._records.to_complete(completions, [replay_event(d, now) for d in resent])
        await self._log.append([*map(self._records.to_send, resent), *records])
        await self._resends.forget([awaited.ticket for awaited, _ in ended])
        events = [completion.event for completion in completions]
        await self._receipts.settle(ended, now + KEEP_FOR)
        counts = Counter((s.provider, s.carrier or "unknown", s.reason or s.status) for s in events)
        for labels, count in counts.items():
            metrics.RECEIPTS.labels(*labels).inc(count)


async def polled(vendor: Vendor[Any], awaited: Sequence[Awaited]) -> list[Receipt]:
    """Return the receipts that a vendor has for these sends, or none if its adapter fails."""
    try:
        async with asyncio.timeout(_POLL_TIME_LIMIT + GRACE):
            polled = list(await in_own_task(vendor.poll(awaited, _POLL_TIME_LIMIT)))
        # A plug-in may return anything, so every field is validated.
        return convert(to_builtins(polled), list[Receipt])
    except Exception as error:
        report_adapter_error(vendor.name, error)
        return []


async def add_receipts(wiring: Wiring) -> None:
    """Add the receipts consumers, the polling of vendors, and the receipt breaker's timer."""
    if not wiring.settings.channels:
        return
    window = wiring.settings.receipts.window
    apps = wiring.settings.apps
    stage = ReceiptStage(
        window, apps, wiring.topics, wiring.backends, StageLagReader(wiring.settings)
    )
    for lane in wiring.lanes:
        wiring.consume(
            f"receipts.{lane}",
            ReceiptBatch,
            topics=[wiring.topics.receipts(lane)],
            handler=stage.handle,
            ordering="unordered",
            batch=Batch(size=500, wait=0.02),
            concurrency=1,
        )
    vendors = await wiring.stack.enter_async_context(open_vendors(wiring.settings))
    wiring.shared(call_budgets).attach_to(vendors)
    follow_credentials(wiring, vendors)

    async def poll(name: str) -> None:
        await stage.poll(vendors[name])

    async def poll_opt_outs(name: str, poller: OptOutPoller) -> None:
        poller.vendor = vendors[name]
        await poller.poll()

    for name, vendor in vendors.items():
        if vendor.receipt_deadline is not None:
            wiring.repeat(f"poll.{name}", window * receipt_breaker.SLOT, partial(poll, name))
        if vendor.only_polls_name_carriers:
            lookup = stage.look_up_carriers_at(name, vendors)
            wiring.repeat(f"carriers.{name}", window * receipt_breaker.FIRST_POLL, lookup.run)
        if vendor.has_opt_out_list and "ad" in wiring.lanes:
            poller = OptOutPoller(vendor, stage.publish)
            wiring.repeat(f"opt-outs.{name}", window, partial(poll_opt_outs, name, poller))
    wiring.repeat("receipt-breakers", window * receipt_breaker.SLOT, stage.update_breakers)
