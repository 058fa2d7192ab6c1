"""Sending through Solapi."""

from collections.abc import Sequence
from hashlib import sha1
from time import monotonic

from msgspec.json import encode
from msgspec.structs import replace

from pabal.domain.messages import Channel, Content, Delivery, InvalidField
from pabal.domain.outcomes import Outcome
from pabal.domain.receipts import Awaited, Receipt, Ticket
from pabal.providers import credentials
from pabal.providers.http import Transport
from pabal.providers.korean import reading
from pabal.providers.korean import text as korean_text
from pabal.providers.korean.content import (
    alimtalk_buttons,
    alimtalk_parts,
    is_finished_alimtalk,
    korean_billing_units,
    national_number,
    unsupported_outcome,
)
from pabal.providers.korean.polling import ReceiptPoll
from pabal.providers.korean.reading import Json
from pabal.providers.korean.settings import sender_digits
from pabal.providers.prices import BillingUnits
from pabal.providers.request_batcher import RequestBatch, RequestBatcher
from pabal.providers.solapi import answers, limits, reports
from pabal.providers.solapi.codes import MEANINGS
from pabal.providers.solapi.lists import ListReader
from pabal.providers.solapi.settings import SolapiSettings
from pabal.providers.solapi.signing import signed_headers
from pabal.providers.vendor import OptOutPage, Vendor, Webhook

ORIGIN = "https://api.solapi.com"
_SEND = "/messages/v4/send-many/detail"
_BUTTON_KEYS = {
    "name": "buttonName",
    "type": "buttonType",
    "link": "linkMo",
    "pc_link": "linkPc",
    "ios_link": "linkIos",
    "android_link": "linkAnd",
}


class Solapi(Vendor[SolapiSettings]):
    """The Solapi provider. It batches concurrent sends, within the account's limit on calls."""

    settings_type = SolapiSettings
    # Solapi states none. It uses the same carriers as NHN Cloud, which waits 80 hours for them.
    receipt_deadline = 81 * 3600.0
    has_opt_out_list = True

    def __init__(self, name: str, settings: SolapiSettings, receipt_url: str | None) -> None:
        super().__init__(name, settings, receipt_url)
        credentials.check_ca_file(settings.ca_file)
        self._sender = sender_digits(settings.sender)
        secret = settings.webhook_secret
        self._webhook_secret_hash = secret and sha1(secret.encode()).hexdigest()
        self._transport = Transport(settings.url or ORIGIN, settings.ca_file)
        self._transport.headers = [b"content-type: application/json"]
        self._batcher = RequestBatcher(self._post, self._acquire_send)
        self.call_limits = limits.call_limits(settings)

    @classmethod
    def meaning_of(cls, channel: Channel, code: str) -> str | None:
        return MEANINGS.get(code)

    def check(self, channel: Channel, address: str, content: Content) -> None:
        self._message(channel, address, content)

    @classmethod
    def billing_units(cls, channel: Channel, content: Content) -> BillingUnits:
        return korean_billing_units(channel, content)

    async def send(self, delivery: Delivery, time_limit: float) -> Outcome:
        ticket = str(Ticket.of(delivery))
        try:
            fields = self._message(
                delivery.message.channel, delivery.address, delivery.message.content
            )
            entry = encode(fields | {"customFields": {answers.TICKET_FIELD: ticket}})
        except (InvalidField, UnicodeError) as error:
            return unsupported_outcome(error)
        return await self._batcher.send(_SEND, ticket, delivery, entry, time_limit)

    def read_webhook(self, webhook: Webhook) -> list[Receipt]:
        credential = webhook.headers.get("x-solapi-secret", "")
        reading.authenticate(credential.lower(), self._webhook_secret_hash)
        return reports.read_webhook(webhook.body)

    async def poll(self, awaited: Sequence[Awaited], time_limit: float) -> list[Receipt]:
        listings = reports.MessageList(self._lists())
        return await ReceiptPoll(listings, awaited, time_limit).run(self.name)

    async def poll_opt_outs(
        self, since: float | None, cursor: str | None, time_limit: float
    ) -> OptOutPage:
        return await self._lists().opt_outs(since, cursor, monotonic() + time_limit)

    async def close(self) -> None:
        self._transport.close()
        await self._batcher.close()

    def _lists(self) -> ListReader:
        return ListReader(self.settings, self._transport, self.call_budget)

    async def _acquire_send(self, urgent: bool, max_wait: float) -> Outcome | None:
        return await self.call_budget.acquire(limits.SEND, urgent, max_wait)

    def _message(self, channel: Channel, address: str, content: Content) -> Json:
        """Return one entry of a send request. Raises `InvalidField` if it cannot be sent."""
        to = national_number(channel, address)
        message: Json = {"to": to, "from": self._sender, "autoTypeDetect": False}
        if channel == "alimtalk":
            if is_finished_alimtalk(content):
                message["text"] = content.body
            return message | {"type": "ATA", "kakaoOptions": self._kakao_options(content)}
        message["type"] = korean_text.kind_of(content)
        message["text"] = content.body
        if subject := korean_text.subject(content):
            message["subject"] = subject
        return message

    def _kakao_options(self, content: Content) -> Json:
        if self.settings.pf_id is None:
            raise InvalidField("template", f"needs a pf_id in provider {self.name}'s settings")
        template, variables = alimtalk_parts(self.name, content, self.settings.alimtalk_limit)
        # Without `disableSms`, Solapi would fall back to a text message, as well as we do.
        options: Json = {"pfId": self.settings.pf_id, "templateId": template, "disableSms": True}
        if not is_finished_alimtalk(content):
            options["variables"] = {f"#{{{name}}}": value for name, value in variables.items()}
        elif buttons := alimtalk_buttons(content, _BUTTON_KEYS):
            options["buttons"] = buttons
        return options

    async def _post(self, path: str, batch: RequestBatch) -> Outcome | list[Outcome]:
        """Send a batch, and return one outcome for the whole request, or one for each member."""
        # By default Solapi drops a request's second message to one number, and lists no ids.
        body = {"messages": batch.entries(), "allowDuplicates": True, "showMessageList": True}
        headers = signed_headers(self.settings)
        answer = await batch.post(self._transport, path, encode(body), headers)
        if isinstance(answer, Outcome):
            return answer
        numbers = {m.ticket: national_number("sms", m.delivery.address) for m in batch.members}
        outcomes = answers.classify(answer, numbers)
        if isinstance(outcomes, Outcome):
            if wait := limits.retry_after(answer):
                self.call_budget.pause(limits.SEND, wait)
                return replace(outcomes, retry_after=wait)
            return outcomes
        return [outcomes.get(member.ticket, reading.MISSING) for member in batch.members]
