"""The provider types that settings may name."""

from typing import NamedTuple

from pabal.domain.messages import DeviceKind
from pabal.providers.apns import Apns, ApnsSettings
from pabal.providers.fcm import Fcm, FcmSettings
from pabal.providers.interface import Provider, PushSettings


class ProviderType(NamedTuple):
    settings: type[PushSettings]
    adapter: type[Provider]


PROVIDER_TYPES: dict[DeviceKind, ProviderType] = {
    "fcm": ProviderType(FcmSettings, Fcm),
    "apns": ProviderType(ApnsSettings, Apns),
}
