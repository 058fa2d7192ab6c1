"""The push providers, by the kind of device that each serves."""

from typing import NamedTuple

from pabal.domain.messages import DeviceKind
from pabal.providers.apns import Apns, ApnsSettings
from pabal.providers.fcm import Fcm, FcmSettings
from pabal.providers.interface import Provider, PushSettings


class PushType(NamedTuple):
    settings: type[PushSettings]
    adapter: type[Provider]


PUSH_TYPES: dict[DeviceKind, PushType] = {
    "fcm": PushType(FcmSettings, Fcm),
    "apns": PushType(ApnsSettings, Apns),
}
