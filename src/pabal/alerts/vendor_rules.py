"""The alert rules for vendors. Only successful calls show a recovery: no traffic shows nothing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pabal.alerts.readings import Condition, Healthy, Reading, Unhealthy, vendor_subject
from pabal.alerts.reports import REJECTIONS_IN_A_ROW, Count, ProcessReport, latest
from pabal.delivery.routing.receipt_breaker import CarrierPath, ReceiptBreakerState
from pabal.settings.alerts import AlertSettings

_GOOD_IN_A_ROW = 3
_UNKNOWN = "unknown"
_REFUSALS = 3
_REFUSED_SHARE = 0.1
_OF_CALLS = (Condition.CREDENTIALS_REFUSED, Condition.BREAKER_OPEN, Condition.CALLS_FAILING)
OF_VENDORS = (*_OF_CALLS, Condition.EVERYTHING_REJECTED, Condition.RECEIPTS_FAILING)


class _Sample:
    """The success rate of one provider's latest calls or receipts, across all processes."""

    def __init__(self, counts: Sequence[Count], settings: AlertSettings) -> None:
        newest = latest(counts, _GOOD_IN_A_ROW, settings)
        has_recovered = not any(count.bad for count in newest)
        sample = newest if has_recovered else latest(counts, settings.sample, settings)
        self.good = sum(count.good for count in sample)
        self.total = self.good + sum(count.bad for count in sample)
        self.refused = sum(count.refused for count in sample)
        self.last_code = _describe_last_code(sample)
        least = settings.success_rate
        self.is_low = self.total >= settings.sample and self.good < least * self.total
        self.is_healthy = self.good > 0 and self.good >= (1 + least) / 2 * self.total
        self.is_refused = self.refused > 0 and self.refused >= max(
            min(_REFUSALS, self.total), _REFUSED_SHARE * self.total
        )


def _audience(carrier: str) -> str:
    return "Recipients with no known carrier" if carrier == _UNKNOWN else f"Carrier {carrier}"


def _describe_last_code(sample: Sequence[Count]) -> str:
    code = next((count.code for count in sample if count.code), None)
    return f" The last code was {code}." if code else ""


@dataclass(frozen=True)
class VendorRules:
    """Evaluates one provider's health from the reports of all processes."""

    provider: str
    reports: Sequence[ProcessReport]
    settings: AlertSettings

    def of_calls(self) -> Iterator[Reading]:
        """Yield readings on refused credentials, open circuit breakers and a low success rate."""
        counts = [c for report in self.reports for c in report.calls if c.provider == self.provider]
        calls = _Sample(counts, self.settings)
        code = calls.last_code  # Only the first finding gives it, since one alert shows them all.
        if calls.is_refused:
            detail = f"{calls.refused:,} of its last {calls.total:,} calls were refused."
            title = "refuses our account"
            yield self._bad(Condition.CREDENTIALS_REFUSED, title, detail + code)
            code = ""
        if where := self._open_breakers():
            detail = f"Its breaker is open for {', '.join(where)}."
            yield self._bad(Condition.BREAKER_OPEN, "is failing", detail + code)
            code = ""
        if calls.is_low:
            detail = f"It accepted {calls.good:,} of its last {calls.total:,} calls."
            yield self._bad(Condition.CALLS_FAILING, "is failing", detail + code)
        if calls.is_healthy:
            yield from (Healthy(vendor_subject(self.provider), each) for each in _OF_CALLS)

    def of_rejections(self) -> Iterator[Reading]:
        """Yield a reading on whether the vendor rejects nearly every recipient or message.

        A wrong setting, a proxy or the vendor's own fault can look like a fault of every recipient.
        """
        counts = [c for r in self.reports for c in r.rejections if c.provider == self.provider]
        sample = latest(counts, REJECTIONS_IN_A_ROW, self.settings)
        refusals = [c for r in self.reports for c in r.refusals if c.provider == self.provider]
        if refusals:
            audiences = ", ".join(sorted({count.group for count in refusals}))
            detail = f"It refuses nearly all messages, or a whole carrier's, among: {audiences}."
            title = "rejects nearly everything"
            yield self._bad(
                Condition.EVERYTHING_REJECTED, title, detail + _describe_last_code(sample)
            )
        elif any(count.good for count in sample):
            yield Healthy(vendor_subject(self.provider), Condition.EVERYTHING_REJECTED)
        elif (total := sum(count.bad for count in sample)) >= REJECTIONS_IN_A_ROW:
            detail = f"It blamed the recipient or the message in all of its last {total:,} calls."
            title = "rejects everything"
            yield self._bad(
                Condition.EVERYTHING_REJECTED, title, detail + _describe_last_code(sample)
            )

    def of_receipts(
        self,
        receipt_breakers: Mapping[CarrierPath, ReceiptBreakerState] | None,
        window: float,
        now: float,
    ) -> Iterator[Reading]:
        """Yield a reading on whether the vendor's delivery receipts show that messages arrive.

        `receipt_breakers` is None while the database is unavailable. `window` is `receipts.window`.
        """
        mine = [
            c for report in self.reports for c in report.receipts if c.provider == self.provider
        ]
        # Receipts teach carriers, so new ones of unknown carrier may never come to replace the old.
        newest = max((count.at for count in mine), default=now)
        mine = [count for count in mine if count.group != _UNKNOWN or count.at > newest - window]
        carriers = {
            carrier: _Sample([count for count in mine if count.group == carrier], self.settings)
            for carrier in sorted({count.group for count in mine})
        }
        paths = {
            path: t
            for path, t in (receipt_breakers or {}).items()
            if path.provider == self.provider
        }
        failing = [path for path in sorted(paths) if not paths[path].trusted]
        # Numbers of unknown carrier include the failing carrier's, so they are not a second fault.
        explained = {path.channel for path in failing if path.audience != _UNKNOWN}
        faults = [
            f"{_audience(carrier)}: {sample.good:,} of the last {sample.total:,} arrived."
            for carrier, sample in carriers.items()
            if sample.is_low
        ]
        faults += [
            f"{_audience(path.audience)}: {path.channel} receipts are failing, refused or missing."
            for path in failing
            if path.audience != _UNKNOWN or path.channel not in explained
        ]
        if faults:
            yield self._bad(Condition.RECEIPTS_FAILING, "is not delivering", " ".join(faults))
        elif receipt_breakers is not None and carriers:
            # A receipt breaker also resets with time, so it must have stayed closed for a whole
            # window.
            is_trusted = all(each.share(now, window) == 1 for each in paths.values())
            if is_trusted and all(sample.is_healthy for sample in carriers.values()):
                yield Healthy(vendor_subject(self.provider), Condition.RECEIPTS_FAILING)

    def _open_breakers(self) -> list[str]:
        """Return the open breakers whose calls still fail. That of an idle lane never closes."""
        where = set()
        for report in self.reports:
            lately = report.at - 1.5 * self.settings.interval
            failing = {(c.provider, c.group) for c in report.calls if c.bad and c.at >= lately}
            where |= {
                f"{breaker.lane} {breaker.channel}"
                for breaker in report.breakers
                if breaker.provider == self.provider and (self.provider, breaker.lane) in failing
            }
        return sorted(where)

    def _bad(self, condition: Condition, predicate: str, detail: str) -> Unhealthy:
        title = f"The vendor {self.provider} {predicate}"
        return Unhealthy(vendor_subject(self.provider), condition, title, detail)
