"""Sending through NHN Cloud."""

import asyncio
from collections.abc import Sequence
from time import monotonic

from pabal.domain.messages import Channel, Content, Delivery, InvalidField
from pabal.domain.outcomes import Outcome, Verdict
from pabal.domain.receipts import Awaited, Receipt
from pabal.providers import credentials
from pabal.providers.korean import reading
from pabal.providers.korean.content import korean_billing_units
from pabal.providers.korean.polling import ReceiptPoll
from pabal.providers.nhn import reports
from pabal.providers.nhn.alimtalk import AlimTalkProduct
from pabal.providers.nhn.codes import ALIMTALK, SMS
from pabal.providers.nhn.product import NhnProduct
from pabal.providers.nhn.settings import NhnSettings
from pabal.providers.nhn.sms import SmsProduct
from pabal.providers.prices import BillingUnits
from pabal.providers.vendor import OptOutPage, Vendor, Webhook

_NOT_SET_UP = Outcome(Verdict.ELSEWHERE, "channel_not_set_up")


class Nhn(Vendor[NhnSettings]):
    """The NHN Cloud provider. It passes each delivery to the product for its channel."""

    settings_type = NhnSettings
    receipt_deadline = 81 * 3600.0  # NHN gives up on an LMS after 80 hours, and on others sooner.
    only_polls_name_carriers = True

    def __init__(self, name: str, settings: NhnSettings, receipt_url: str | None) -> None:
        super().__init__(name, settings, receipt_url)
        credentials.check_ca_file(settings.ca_file)
        self._products: dict[Channel, NhnProduct] = {}
        if settings.app_key and settings.secret_key:
            self._products["sms"] = SmsProduct(
                name, settings, settings.app_key, settings.secret_key
            )
            self.has_opt_out_list = settings.opt_out_number is not None
        if settings.alimtalk_app_key and settings.alimtalk_secret_key:
            self._products["alimtalk"] = AlimTalkProduct(
                name, settings, settings.alimtalk_app_key, settings.alimtalk_secret_key
            )

    @classmethod
    def meaning_of(cls, channel: Channel, code: str) -> str | None:
        return (ALIMTALK if channel == "alimtalk" else SMS).meaning_of(code)

    def check(self, channel: Channel, address: str, content: Content) -> None:
        if channel not in self._products:
            raise InvalidField("to", f"cannot be reached: provider {self.name} has no {channel}")
        self._products[channel].parts(address, content)

    @classmethod
    def billing_units(cls, channel: Channel, content: Content) -> BillingUnits:
        return korean_billing_units(channel, content)

    async def send(self, delivery: Delivery, time_limit: float) -> Outcome:
        product = self._products.get(delivery.message.channel)
        return await product.send(delivery, time_limit) if product else _NOT_SET_UP

    def read_webhook(self, webhook: Webhook) -> list[Receipt]:
        signature = webhook.headers.get("x-toast-webhook-signature")
        reading.authenticate(signature, self.settings.webhook_secret)
        return reports.read_webhook(webhook.body)

    async def poll(self, awaited: Sequence[Awaited], time_limit: float) -> list[Receipt]:
        polls = [
            ReceiptPoll(
                product.search, [one for one in awaited if one.channel == channel], time_limit
            )
            for channel, product in self._products.items()
        ]
        found = await asyncio.gather(*(poll.run(self.name) for poll in polls))
        return [receipt for receipts in found for receipt in receipts]

    async def poll_opt_outs(
        self, since: float | None, cursor: str | None, time_limit: float
    ) -> OptOutPage:
        sms = self._products.get("sms")
        if not isinstance(sms, SmsProduct):
            return OptOutPage([])
        return await sms.opt_outs(since, cursor, monotonic() + time_limit)

    async def close(self) -> None:
        for product in self._products.values():
            await product.close()
