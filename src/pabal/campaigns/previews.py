"""What a campaign's message will look like when it is sent, and what it will cost. No I/O."""

from contextlib import suppress
from typing import NamedTuple

from pabal.campaigns.chunks import Chunk
from pabal.campaigns.views import CampaignRequest, Report
from pabal.channels.email import with_unsubscribe
from pabal.channels.registry import CHANNELS
from pabal.consent import unsubscribe_token
from pabal.consent.ad_settings import ad_wording
from pabal.delivery.intake.validation import Target
from pabal.domain.messages import Channel, Content, InvalidField, Reach
from pabal.settings import Settings
from pabal.usage.pricing import PriceList

ChannelCosts = tuple[tuple[Channel, int], ...]
"""A message's own channel and then each usable fallback, with its cost there in millionths."""


class CheckedChunk(NamedTuple):
    """A chunk of a file's rows, and the report up to its end."""

    chunk: Chunk
    report: Report
    costs: list[ChannelCosts]
    """One for each of its rows to send."""


class MessagePreview:
    def __init__(self, settings: Settings, request: CampaignRequest, reach: Reach) -> None:
        self._channel, self._lane = request.channel, request.lane
        self._prices = PriceList(settings)
        self._paid = () if reach.test else self._prices.lowest_price
        self._free: ChannelCosts = ((request.channel, 0),)
        self._wording = ad_wording(settings)
        weights = settings.channels.get(request.channel, {})
        self._providers = sorted(weights, key=weights.__getitem__, reverse=True)
        self._link = f"{(settings.public_url or '').rstrip('/')}{unsubscribe_token.PATH}TOKEN"

    def costs(self, target: Target) -> ChannelCosts:
        if not (target.fallback or self._channel in self._paid):
            return self._free
        contents = [(self._channel, target.content)]
        contents += [(each.channel, each.content) for each in target.fallback]
        return tuple([(channel, self._cost(channel, content)) for channel, content in contents])

    def as_sent(self, content: Content) -> Content:
        """Add an advertisement's way to opt out, as the provider with the most weight gets it."""
        channel = CHANNELS[self._channel]
        if self._lane != "ad":
            return content
        if channel.has_unsubscribe_link:
            return with_unsubscribe(content, self._link, self._wording)
        for provider in self._providers:
            with suppress(InvalidField):  # It has no 080 number, so it sends no advertisements.
                return channel.add_provider_opt_out(content, self._wording, provider)
        return content

    def _cost(self, channel: Channel, content: Content) -> int:
        is_paid = channel in self._paid
        return self._prices.highest_cost(channel, self._lane, content) if is_paid else 0
