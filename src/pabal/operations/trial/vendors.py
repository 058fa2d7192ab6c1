"""Sends a trial's messages through the adapters that `pabal serve` uses, with no back end."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from itertools import chain
from typing import Any

from msgspec.structs import replace

from pabal.delivery.receipts.stage import polled
from pabal.delivery.routing.slots import (
    ProviderLimits,
    ProviderSlot,
    ProviderSlots,
    open_push_providers,
    open_vendors,
)
from pabal.delivery.send.deadlines import GRACE, DeadlineCaller
from pabal.domain.masking import masked
from pabal.domain.messages import Delivery, InvalidField
from pabal.domain.outcomes import Outcome, Verdict
from pabal.domain.receipts import Awaited, Result, Ticket
from pabal.operations.findings import Finding, fault, ok, warning
from pabal.operations.trial.advice import RECEIPT_FIXES, fix_for, quoted
from pabal.operations.trial.messages import TrialMessage
from pabal.providers.adapter_errors import report_adapter_error
from pabal.providers.http import Response
from pabal.providers.http.transport import ANSWERS_SEEN
from pabal.providers.vendor import Unreadable, Vendor
from pabal.settings import BadSettings, Settings
from pabal.settings.credentials import credentials_in

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 5.0


async def try_vendors(
    settings: Settings, messages: Sequence[TrialMessage], wait: float
) -> list[Finding]:
    """Send all the messages at once, each at most once, and return their steps in order."""
    return list(chain(*await asyncio.gather(*(_try(settings, each, wait) for each in messages))))


async def _try(settings: Settings, message: TrialMessage, wait: float) -> list[Finding]:
    name, check = message.provider, f"send.{message.provider}.{message.channel}"
    if message.delivery is None:
        return [warning(check, "not tried", f"Give {message.missing}.")]
    alone = replace(settings, providers={name: settings.providers[name]})
    try:
        async with open_push_providers(alone) as providers, open_vendors(alone) as vendors:
            adapter = providers.get(name) or vendors[name]
            trial = _Trial(check, adapter, message.delivery, settings.lanes["realtime"].time_limit)
            return [finding async for finding in trial.steps(wait)]
    except BadSettings:
        return [fault(check, "not tried", f"Correct the fault of providers.{name} first.")]


class _Trial:
    """One message's way through one adapter. It has a task of its own, for `ANSWERS_SEEN`."""

    def __init__(
        self, check: str, adapter: Vendor[Any], delivery: Delivery, time_limit: float
    ) -> None:
        self._check = check
        self._adapter = adapter
        self._delivery = delivery
        self._time_limit = time_limit
        self._answers: list[asyncio.Future[Response | Outcome]] = []
        ANSWERS_SEEN.set(self._answers)

    async def steps(self, wait: float) -> AsyncIterator[Finding]:
        yield (validated := self._validate())
        if validated.level != "ok":
            return
        began = time.time()
        slots = ProviderSlots(self._adapter.name, self._adapter, ProviderLimits(quota=None), 1)
        slot = ProviderSlot(slots, lambda: None)
        outcome = await DeadlineCaller(self._time_limit).send(slot, self._delivery)
        yield self._call(outcome, time.time() - began)
        if outcome.verdict is not Verdict.SENT:
            return
        if self._adapter.receipt_deadline is not None:
            yield await self._receipt(outcome, began, wait)
        if self._adapter.has_opt_out_list and self._delivery.message.channel == "sms":
            yield await self._opt_outs()

    def _validate(self) -> Finding:
        check, message = f"{self._check}.request", self._delivery.message
        try:
            self._adapter.check(message.channel, message.to, message.content)
        except InvalidField as error:
            return fault(check, f"{error.field}: {error}", "Give another recipient or template.")
        return ok(check, f"valid, for {masked(message.to)}")

    def _call(self, outcome: Outcome, seconds: float) -> Finding:
        check, took = f"{self._check}.call", f"in {seconds * 1000:.0f} ms"
        if outcome.verdict is not Verdict.SENT:
            detail = f"ended {took} as {outcome.verdict}{self._explained(outcome.code)}"
            if isinstance(answer := self._last_answer(), Response):
                detail += f"; the vendor answered {self._quoted(answer)}"
            return fault(check, detail, fix_for(outcome))
        detail = f"accepted {took}" + (f" as {outcome.vendor_id}" if outcome.vendor_id else "")
        if self._adapter.receipt_deadline is None:
            detail += "; no receipt follows, so see whether it arrived"
        return ok(check, detail)

    async def _receipt(self, sent: Outcome, sent_at: float, wait: float) -> Finding:
        check, message = f"{self._check}.receipt", self._delivery.message
        awaited = Awaited(
            ticket=Ticket.of(self._delivery),
            provider=self._adapter.name,
            vendor_id=sent.vendor_id,
            channel=message.channel,
            lane=message.lane,
            address=message.to,
            sent_at=sent_at,
        )
        give_up_at, pause = time.monotonic() + wait, _FIRST_PAUSE
        self._answers.clear()
        while not (receipts := await polled(self._adapter, [awaited])):
            if (left := give_up_at - time.monotonic()) <= 0:
                return self._no_receipt(check, wait)
            await asyncio.sleep(min(pause, left))
            pause = min(2 * pause, _LONGEST_PAUSE)
        receipt = receipts[0]
        detail = f"{receipt.result} within {time.time() - sent_at:.1f} s"
        detail += (f" on {receipt.carrier}" if receipt.carrier else "") + self._explained(
            receipt.code
        )
        if receipt.result is Result.DELIVERED:
            return ok(check, detail)
        level = warning if receipt.result is Result.UNKNOWN else fault
        return level(check, detail, RECEIPT_FIXES[receipt.result])

    def _no_receipt(self, check: str, wait: float) -> Finding:
        answer = self._last_answer()
        if isinstance(answer, Outcome):
            return fault(check, f"could not ask for it: {answer.code}", fix_for(answer))
        # A successful answer is not quoted, since it may list other people's messages.
        if answer and answer.status >= 400:
            fix = "Allow the key to look up sent messages."
            return fault(check, f"asking for it was answered {self._quoted(answer)}", fix)
        fix = "See whether it arrived, and what the vendor's console says. Try a longer --wait."
        return warning(check, f"none within {wait:g} s", fix)

    async def _opt_outs(self) -> Finding:
        check = f"{self._check}.opt_outs"
        try:
            async with asyncio.timeout(self._time_limit + GRACE):
                await self._adapter.poll_opt_outs(None, None, self._time_limit)
        except Unreadable as error:
            code = str(error)
        except Exception as error:
            code = report_adapter_error(self._adapter.name, error)
        else:
            return ok(check, "the opt-out list can be read")
        fix = "Allow the key to read it, or advertisements may reach people who have opted out."
        return warning(check, f"the opt-out list cannot be read: {code}", fix)

    def _explained(self, code: str | None) -> str:
        if code is None:
            return ""
        meaning = self._adapter.meaning_of(self._delivery.message.channel, code)
        return f", code {code}" + (f" ({meaning.replace('_', ' ')})" if meaning else "")

    def _last_answer(self) -> Response | Outcome | None:
        ended = [each for each in self._answers if each.done() and not each.cancelled()]
        return ended[-1].result() if ended else None

    def _quoted(self, answer: Response) -> str:
        return quoted(answer, credentials_in(self._adapter.settings).values())
