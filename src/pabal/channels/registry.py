"""Every channel, by name. A new one is also added to `Channel` in `pabal.domain.messages`."""

from pabal.channels.alimtalk import AlimTalkChannel
from pabal.channels.base import AddressKind, ChannelSpec
from pabal.channels.email import EmailChannel
from pabal.channels.inbox import InboxChannel
from pabal.channels.push import PushChannel
from pabal.channels.sms import SmsChannel
from pabal.domain.messages import Channel, RecipientKind

CHANNELS: dict[Channel, ChannelSpec] = {
    channel.name: channel
    for channel in (
        PushChannel(),
        SmsChannel(),
        AlimTalkChannel(),
        EmailChannel(),
        InboxChannel(),
    )
}

FALLBACKS: dict[Channel, tuple[Channel, ...]] = {
    name: channel.fallbacks
    + tuple(last for last in CHANNELS if CHANNELS[last].is_last_fallback and last != name)
    for name, channel in CHANNELS.items()
}
"""The channels that each may fall back on, in the order in which a request must list them."""

ADDRESS_KINDS: dict[RecipientKind, AddressKind] = {
    kind.name: kind for channel in CHANNELS.values() for kind in channel.address_kinds
}

DEVICE_KINDS: tuple[RecipientKind, ...] = tuple(
    kind.name for each in CHANNELS.values() if each.to_devices for kind in each.address_kinds
)
"""The kinds of address that are device tokens. A token is a secret, and is always shown masked."""


def channels_for(kind: RecipientKind) -> list[Channel]:
    """Return the channels that can reach this kind of recipient, the usual one first."""
    return [name for name, channel in CHANNELS.items() if channel.is_addressed_by(kind)]
