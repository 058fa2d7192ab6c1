"""Works out what a message costs, from the providers' prices. No I/O. Money is in millionths."""

from contextlib import suppress

from pabal.channels.registry import CHANNELS
from pabal.consent.ad_settings import ad_wording
from pabal.domain.events import BilledCall
from pabal.domain.messages import Channel, Content, Delivery, InvalidField, Lane
from pabal.providers.prices import BillingUnits
from pabal.settings import Settings


class PriceList:
    """The prices in the settings. A product with no price is free."""

    def __init__(self, settings: Settings) -> None:
        self._adapters = {entry.name: entry.adapter for entry in settings.vendors}
        self._prices = {entry.name: entry.settings.prices.in_micros() for entry in settings.vendors}
        self.providers = frozenset(self._prices)
        """Those that can bill: all but the push providers and the one that simulates."""
        self._by_channel = settings.channels
        self._wording = ad_wording(settings)
        self.lowest_price = {
            channel: price
            for channel in self._by_channel
            if (price := min(filter(None, self._prices_on(channel)), default=0))
        }
        """For each paid channel, the least that `highest_cost` gives for a paid message.

        A budget with less than this left lets none through.
        """

    def billed_call(
        self, sent: Delivery, provider: str, at: float, *, unanswered: bool
    ) -> BilledCall:
        """Return the record, for usage, of a call to one of `providers`."""
        message = sent.message
        units = self._adapters[provider].billing_units(message.channel, message.content)
        return BilledCall(
            delivery_id=sent.id,
            at=at,
            caller=message.caller,
            channel=message.channel,
            provider=provider,
            cost=self._cost(provider, units),
            quantity=units.quantity,
            is_lms=units.product == "lms",
            unanswered=unanswered,
            earlier_attempts=sent.attempts,
        )

    def highest_cost(self, channel: Channel, lane: Lane, content: Content) -> int:
        """Return the cost at the channel's dearest provider, since routing chooses only later."""
        if channel not in self.lowest_price:
            return 0
        highest = 0
        for provider in self._by_channel[channel]:
            with suppress(InvalidField):  # This provider cannot carry it.
                sent = content
                if lane == "ad":
                    sent = CHANNELS[channel].add_provider_opt_out(content, self._wording, provider)
                units = self._adapters[provider].billing_units(channel, sent)
                highest = max(highest, self._cost(provider, units))
        return highest

    def _cost(self, provider: str, units: BillingUnits) -> int:
        return self._prices[provider].get(units.product, 0) * units.quantity

    def _prices_on(self, channel: Channel) -> list[int]:
        """Return the dearest provider's price for each of the channel's products."""
        products = ("sms", "lms") if channel == "sms" else (channel,)
        tables = [self._prices[name] for name in self._by_channel[channel]]
        return [max(prices.get(product, 0) for prices in tables) for product in products]
