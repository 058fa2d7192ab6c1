"""Sending text messages through Twilio, and reading their receipts."""

from collections.abc import Sequence
from time import monotonic, time

from pabal.domain.messages import Channel, Content, Delivery, InvalidField
from pabal.domain.outcomes import Outcome, Verdict
from pabal.domain.receipts import Awaited, Receipt
from pabal.providers import credentials
from pabal.providers.http import Transport
from pabal.providers.prices import BillingUnits
from pabal.providers.twilio import answers
from pabal.providers.twilio.answers import MEANINGS
from pabal.providers.twilio.polling import TwilioPoll
from pabal.providers.twilio.request import MessageForm, whole_text
from pabal.providers.twilio.segments import count_segments
from pabal.providers.twilio.settings import TwilioSettings
from pabal.providers.twilio.webhook import StatusCallbacks
from pabal.providers.vendor import NotAuthentic, Vendor, Webhook


class Twilio(Vendor[TwilioSettings]):
    """The Twilio provider. It makes one request for each message."""

    settings_type = TwilioSettings
    receipt_deadline = 72 * 3600.0

    def __init__(self, name: str, settings: TwilioSettings, receipt_url: str | None) -> None:
        super().__init__(name, settings, receipt_url)
        credentials.check_ca_file(settings.ca_file)
        self._callbacks = StatusCallbacks(receipt_url, settings.auth_token) if receipt_url else None
        self._form = MessageForm(settings, self._callbacks.prefix if self._callbacks else None)
        self._path = settings.messages_path
        self._transport = Transport(settings.origin, settings.ca_file)
        self._transport.headers = [settings.authorization_header(), b"accept: application/json"]

    @classmethod
    def meaning_of(cls, channel: Channel, code: str) -> str | None:
        return MEANINGS.get(code)

    def check(self, channel: Channel, address: str, content: Content) -> None:
        self._form.text_for(address, content)

    @classmethod
    def billing_units(cls, channel: Channel, content: Content) -> BillingUnits:
        return BillingUnits("sms", count_segments(whole_text(content)))

    async def send(self, delivery: Delivery, time_limit: float) -> Outcome:
        deadline, expires_at = monotonic() + time_limit, delivery.message.expires_at
        try:
            body = self._form.fill(delivery, time())
        except InvalidField as error:
            return Outcome(Verdict.ELSEWHERE, f"invalid_{error.field}")
        answer = await self._transport.post(f"{self._path}.json", body, deadline, expires_at)
        return answer if isinstance(answer, Outcome) else answers.classify(answer, time())

    def read_webhook(self, webhook: Webhook) -> list[Receipt]:
        if self._callbacks is None:
            raise NotAuthentic
        return self._callbacks.read(webhook)

    async def poll(self, awaited: Sequence[Awaited], time_limit: float) -> list[Receipt]:
        return await TwilioPoll(
            self._transport, self._path, awaited, monotonic() + time_limit
        ).run()

    async def close(self) -> None:
        self._transport.close()
