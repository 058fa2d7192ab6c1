"""A text vendor's simulator: the common controls, and those for recipients and receipts."""

import re
import ssl
import time
from collections.abc import AsyncIterator, Set
from contextlib import asynccontextmanager

from msgspec.structs import replace

from pabal.simulator import faults
from pabal.simulator.numbers import e164
from pabal.simulator.server import Simulator
from pabal.simulator.texts.poster import loopback_target
from pabal.simulator.texts.responder import TextResponder

_NATIONAL = re.compile(r"0[0-9-]+")


class TextSimulator(Simulator):
    _responder: TextResponder

    def heal(self) -> None:
        """End every fault but latency. Templates, the webhook and the receipts' delay stay too."""
        super().heal()
        responder = self._responder
        responder.lookup_faults.clear()
        responder.refusals.clear()
        responder.delivery_faults.clear()
        responder.receipts.faults.clear()
        responder.vendor.revoked = False

    @asynccontextmanager
    async def serving(self, port: int, tls: ssl.SSLContext) -> AsyncIterator[None]:
        try:
            async with super().serving(port, tls):
                yield
        finally:
            await self._responder.receipts.close()

    def _apply(self, fault: faults.Fault) -> None:
        responder = self._responder
        vendor = responder.vendor
        if isinstance(fault, faults.RequestFault | faults.DeadTokens) and fault.tokens:
            fault = replace(fault, tokens=_as_recorded(fault.tokens))
        match fault:
            case faults.Refuse():
                self._check_code(fault.code)
                responder.refusals.add(fault)
            case faults.FailDelivery() | faults.NeverReport():
                self._check_code(getattr(fault, "code", None))
                responder.delivery_faults.add(fault)
            case faults.RequestFault(lookups=True):
                responder.lookup_faults.add(fault)
            case faults.WebhookFault():
                responder.receipts.faults.add(type(fault))
            case faults.ReceiptDelay():
                responder.receipts.delay = fault.seconds
            case faults.Webhook() if faults.Webhook in vendor.supported_settings:
                if fault.url is not None:
                    loopback_target(fault.url)
                vendor.webhook_url = fault.url
            case faults.AlimTalkTemplate() if faults.AlimTalkTemplate in vendor.supported_settings:
                vendor.templates[fault.id] = fault
            case faults.CallLimits() if faults.CallLimits in vendor.supported_settings:
                vendor.limit_calls(fault.sends, fault.lists)
            case faults.OptOutCall() if faults.OptOutCall in vendor.supported_settings:
                at = time.time() if fault.at is None else fault.at
                vendor.opt_outs |= dict.fromkeys(_as_recorded(fault.tokens), at)
            case _:
                super()._apply(fault)

    def _check_code(self, code: str | int | None) -> None:
        if code is not None and not re.fullmatch(self._responder.vendor.code_pattern, str(code)):
            raise ValueError(f"{code!r} does not look like a code of {self.name}")


def _as_recorded(tokens: Set[str]) -> Set[str]:
    return {e164(one.replace("-", "")) if _NATIONAL.fullmatch(one) else one for one in tokens}
