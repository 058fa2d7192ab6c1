"""The registry agrees with the few lists of channels that must be written out as types."""

from inspect import signature
from typing import get_args

import pytest

from pabal.channels.recipients import DeviceRequest, Party
from pabal.channels.registry import ADDRESS_KINDS, CHANNELS, DEVICE_KINDS, channels_for
from pabal.client import requests as client
from pabal.consent.rules import AdChannel
from pabal.delivery.intake.requests import MessageRequest
from pabal.delivery.routing.cli import routes
from pabal.domain.messages import BUILT_IN_CHANNELS, Channel, Content, DeviceKind, RecipientKind


def routes_choices():
    optional, _ = get_args(signature(routes).parameters["channel"].annotation)
    return list(get_args(optional)[0])


@pytest.mark.parametrize(
    ("place", "listed", "registered"),
    [
        ("pabal.domain.messages.Channel", get_args(Channel), CHANNELS),
        ("pabal.client.requests.Channel", get_args(client.Channel), CHANNELS),
        (
            "pabal.consent.rules.AdChannel",
            get_args(AdChannel),
            [name for name, channel in CHANNELS.items() if channel.allows_ads],
        ),
        (
            "the channels in pabal.delivery.routing.cli",
            routes_choices(),
            [
                name
                for name, channel in CHANNELS.items()
                if not channel.to_devices and name not in BUILT_IN_CHANNELS
            ],
        ),
        ("pabal.domain.messages.RecipientKind", get_args(RecipientKind), ["user", *ADDRESS_KINDS]),
        ("pabal.domain.messages.DeviceKind", get_args(DeviceKind), DEVICE_KINDS),
        ("pabal.channels.recipients.Party", Party.__struct_fields__, ["user", *ADDRESS_KINDS]),
        (
            "pabal.channels.recipients.DeviceRequest",
            DeviceRequest.__struct_fields__,
            ["app", "provider", *DEVICE_KINDS],
        ),
    ],
)
def test_a_type_lists_what_the_registry_has(place, listed, registered):
    assert set(listed) == set(registered), f"Update {place} to match pabal.channels.registry."


@pytest.mark.parametrize("channel", CHANNELS.values(), ids=CHANNELS)
def test_a_channel_names_only_fields_and_fallbacks_that_exist(channel):
    fields = {*channel.options, *channel.own_texts}
    assert fields <= set(MessageRequest.__struct_fields__) & set(Content.__struct_fields__)
    assert set(channel.fallbacks) <= CHANNELS.keys() - {channel.name}


def test_the_usual_channel_for_a_recipient_comes_first():
    usual = {kind: channels_for(kind)[0] for kind in get_args(RecipientKind)}
    assert usual == {
        "user": "push",
        "fcm": "push",
        "apns": "push",
        "webpush": "push",
        "phone": "sms",
        "email": "email",
    }
