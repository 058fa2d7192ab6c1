"""AlimTalk through NHN Cloud, the one vendor with an idempotency key to deduplicate resends.

The key covers a whole request, and a retry never has the same batch. So a delivery that may have
been accepted before is first searched for by its ticket, and is then sent alone, under a key that
its next attempts will share.
"""

from collections import OrderedDict
from hashlib import sha256
from time import monotonic, time
from typing import ClassVar, NamedTuple

from pabal.domain import ids
from pabal.domain.messages import Content, Delivery, InvalidField
from pabal.domain.outcomes import Outcome, Verdict
from pabal.domain.receipts import Ticket
from pabal.providers.korean.content import (
    alimtalk_buttons,
    alimtalk_parts,
    is_finished_alimtalk,
    national_number,
)
from pabal.providers.korean.reading import Json
from pabal.providers.nhn import codes
from pabal.providers.nhn.login_codes import AUTH, is_login_code
from pabal.providers.nhn.product import NhnProduct, SharedFields
from pabal.providers.nhn.settings import NhnSettings
from pabal.providers.request_batcher import RequestBatch
from pabal.providers.vendor import Unreadable

MAX_TEMPLATE_ID = 20
ATTEMPTS_PER_KEY = 3
"""The key changes this often, in case a refused request uses it up and so blocks every retry."""
MAX_TRACKED_DELIVERIES = 50_000

_BUTTON_KEYS = {
    "name": "name",
    "type": "type",
    "link": "linkMo",
    "pc_link": "linkPc",
    "ios_link": "schemeIos",
    "android_link": "schemeAndroid",
}
_MAX_SEARCH_AGE = 29 * 24 * 3600
_SEEN_BUT_NOT_FOUND = Outcome(Verdict.UNKNOWN, codes.KEY_SEEN, recipient_only=True)


class _AttemptHistory(NamedTuple):
    """How often a delivery was tried, and whether NHN may have accepted one of those attempts."""

    attempts: int = 0
    maybe_accepted: bool = False


class AlimTalkProduct(NhnProduct):
    """Sends AlimTalk through NHN Cloud's KakaoTalk Bizmessage, without repeating a message."""

    origin = "https://kakaotalk-bizmessage.api.nhncloudservice.com"
    paths: ClassVar = {
        "ATA": "/alimtalk/v2.3/appkeys/{}/messages",
        AUTH: "/alimtalk/v2.3/appkeys/{}/auth/messages",
    }
    other_paths: ClassVar = {
        ("ATA", "raw"): "/alimtalk/v2.3/appkeys/{}/raw-messages",
        (AUTH, "raw"): "/alimtalk/v2.3/appkeys/{}/auth/raw-messages",
    }
    codes = codes.ALIMTALK
    time_format = "%Y-%m-%d %H:%M"

    def __init__(self, name: str, settings: NhnSettings, app_key: str, secret_key: str) -> None:
        super().__init__(name, settings, app_key, secret_key)
        self._unsent: OrderedDict[int, _AttemptHistory] = OrderedDict()

    def parts(self, address: str, content: Content) -> tuple[SharedFields, Json]:
        number = national_number("alimtalk", address)
        template, variables = alimtalk_parts(self._name, content, self._settings.alimtalk_limit)
        if len(template) > MAX_TEMPLATE_ID:
            reason = f"has an id of over {MAX_TEMPLATE_ID} characters for provider {self._name}"
            raise InvalidField("template", reason)
        fields = ("senderKey", self._settings.sender_key), ("templateCode", template)
        # Without `isResend`, NHN would fall back to a text message, as well as we do.
        recipient: Json = {"recipientNo": number, "resendParameter": {"isResend": False}}
        if not is_finished_alimtalk(content):
            return SharedFields("ATA", fields), recipient | {"templateParameter": variables}
        recipient["content"] = content.body
        if buttons := alimtalk_buttons(content, _BUTTON_KEYS):
            recipient["buttons"] = [{"ordering": n} | each for n, each in enumerate(buttons, 1)]
        return SharedFields("ATA", fields, variant="raw"), recipient

    async def send(self, delivery: Delivery, time_limit: float) -> Outcome:
        deadline = monotonic() + time_limit
        history = self._history(delivery)
        outcome = (
            await self._find(delivery, deadline - time_limit * 2 / 3)
            if history.maybe_accepted
            else None
        )
        if outcome is None:
            time_left = deadline - monotonic() if history.maybe_accepted else time_limit
            outcome = await self._send_in_batch(delivery, time_left, alone=history.maybe_accepted)
        if outcome.code == codes.KEY_SEEN:
            # Searches may lag, so finding nothing proves nothing.
            outcome = await self._find(delivery, deadline) or _SEEN_BUT_NOT_FOUND
        self._remember(delivery, history, outcome)
        return outcome

    def _headers(self, batch: RequestBatch) -> list[bytes]:
        """Return the idempotency key, derived from the batch's tickets and attempt counts."""
        key = sha256()
        for member in batch.members:
            attempts = self._history(member.delivery).attempts
            key.update(f"{member.ticket} {attempts // ATTEMPTS_PER_KEY} ".encode())
        return [f"x-nc-api-idempotency-key: {key.hexdigest()[:32]}".encode()]

    def _history(self, delivery: Delivery) -> _AttemptHistory:
        known = self._unsent.get(delivery.id, _AttemptHistory())
        # Another process may have made the attempts that this one did not.
        return (
            known
            if known.attempts >= delivery.attempts
            else _AttemptHistory(delivery.attempts, True)
        )

    def _remember(self, delivery: Delivery, history: _AttemptHistory, outcome: Outcome) -> None:
        self._unsent.pop(delivery.id, None)
        if outcome.verdict is not Verdict.SENT:
            maybe_accepted = history.maybe_accepted or outcome.verdict is Verdict.UNKNOWN
            self._unsent[delivery.id] = _AttemptHistory(history.attempts + 1, maybe_accepted)
            if len(self._unsent) > MAX_TRACKED_DELIVERIES:
                self._unsent.popitem(last=False)

    async def _find(self, delivery: Delivery, deadline: float) -> Outcome | None:
        """Search NHN for the delivery.

        Return SENT if it is listed, or None if not or on failure.
        """
        ticket, now = str(Ticket.of(delivery)), time()
        since = min(max(ids.accepted_at(delivery.message.id), now - _MAX_SEARCH_AGE), now)
        kind = AUTH if is_login_code(delivery.message) else "ATA"
        query = self.search.by_ticket(kind, ticket, since, now)
        try:
            page = await self.search.read(query, None, deadline)
        except Unreadable:
            return None
        found = (row.vendor_id for row in page.rows if row.ticket == ticket)
        return next((Outcome(Verdict.SENT, None, vendor_id) for vendor_id in found), None)
