"""AlimTalk through NHN Cloud, which is the one vendor that can keep a resend from repeating.

Its idempotency key covers a whole request, and a batch is never made twice. So a delivery that
may have been accepted before is first looked for by its ticket, and is then sent alone, under a
key that its next attempts will share.
"""

from collections import OrderedDict
from hashlib import sha256
from time import monotonic, time
from typing import ClassVar, NamedTuple

from pabal.domain import ids
from pabal.domain.messages import Content, Delivery, InvalidField
from pabal.domain.outcomes import Outcome, Verdict
from pabal.domain.receipts import Ticket
from pabal.providers.korean.content import alimtalk_parts, national_number
from pabal.providers.korean.reading import Json
from pabal.providers.nhn import codes
from pabal.providers.nhn.product import Common, Product
from pabal.providers.nhn.settings import NhnSettings
from pabal.providers.request_batcher import RequestBatch
from pabal.providers.vendor import Unreadable

MAX_TEMPLATE_ID = 20
ATTEMPTS_A_KEY = 3
"""NHN does not say whether a refused request uses up its key, which would then block the rest."""
REMEMBERED = 50_000

_SEARCH_REACH = 29 * 24 * 3600
_SEEN_BUT_NOT_FOUND = Outcome(Verdict.UNKNOWN, codes.KEY_SEEN, recipient_only=True)


class _Past(NamedTuple):
    attempts: int = 0
    in_doubt: bool = False


class AlimTalk(Product):
    origin = "https://kakaotalk-bizmessage.api.nhncloudservice.com"
    paths: ClassVar = {"ATA": "/alimtalk/v2.3/appkeys/{}/messages"}
    codes = codes.ALIMTALK
    time_format = "%Y-%m-%d %H:%M"

    def __init__(self, name: str, settings: NhnSettings, app_key: str, secret_key: str) -> None:
        super().__init__(name, settings, app_key, secret_key)
        self._unsent: OrderedDict[int, _Past] = OrderedDict()

    def parts(self, address: str, content: Content) -> tuple[Common, Json]:
        number = national_number("alimtalk", address)
        template, variables = alimtalk_parts(self._name, content, self._settings.alimtalk_limit)
        if len(template) > MAX_TEMPLATE_ID:
            reason = f"has an id of over {MAX_TEMPLATE_ID} characters for provider {self._name}"
            raise InvalidField("template", reason)
        fields = ("senderKey", self._settings.sender_key), ("templateCode", template)
        return Common("ATA", fields), {
            "recipientNo": number,
            "templateParameter": variables,
            "resendParameter": {"isResend": False},  # Or NHN would fall back, as well as we do.
        }

    async def send(self, delivery: Delivery, time_limit: float) -> Outcome:
        deadline = monotonic() + time_limit
        past = self._past(delivery)
        outcome = (
            await self._find(delivery, deadline - time_limit * 2 / 3) if past.in_doubt else None
        )
        if outcome is None:
            time_left = deadline - monotonic() if past.in_doubt else time_limit
            outcome = await self._join(delivery, time_left, alone=past.in_doubt)
        if outcome.code == codes.KEY_SEEN:
            # Searches may lag, so finding nothing proves nothing.
            outcome = await self._find(delivery, deadline) or _SEEN_BUT_NOT_FOUND
        self._remember(delivery, past, outcome)
        return outcome

    def _headers(self, batch: RequestBatch) -> list[bytes]:
        key = sha256()
        for member in batch.members:
            attempts = self._past(member.delivery).attempts
            key.update(f"{member.ticket} {attempts // ATTEMPTS_A_KEY} ".encode())
        return [f"x-nc-api-idempotency-key: {key.hexdigest()[:32]}".encode()]

    def _past(self, delivery: Delivery) -> _Past:
        known = self._unsent.get(delivery.id, _Past())
        # Another process may have made the attempts that this one did not.
        return known if known.attempts >= delivery.attempts else _Past(delivery.attempts, True)

    def _remember(self, delivery: Delivery, past: _Past, outcome: Outcome) -> None:
        self._unsent.pop(delivery.id, None)
        if outcome.verdict is not Verdict.SENT:
            in_doubt = past.in_doubt or outcome.verdict is Verdict.UNKNOWN
            self._unsent[delivery.id] = _Past(past.attempts + 1, in_doubt)
            if len(self._unsent) > REMEMBERED:
                self._unsent.popitem(last=False)

    async def _find(self, delivery: Delivery, deadline: float) -> Outcome | None:
        """SENT if NHN lists it. Its receipt then tells the rest."""
        ticket, now = str(Ticket.of(delivery)), time()
        since = min(max(ids.accepted_at(delivery.message.id), now - _SEARCH_REACH), now)
        (query,) = self.search.by_ticket(ticket, since, now)
        try:
            page = await self.search.read(query, None, deadline)
        except Unreadable:
            return None
        found = (row.vendor_id for row in page.rows if row.ticket == ticket)
        return next((Outcome(Verdict.SENT, None, vendor_id) for vendor_id in found), None)
