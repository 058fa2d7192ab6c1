"""Apple Push Notification service, with token authentication."""

from pabal.providers.apns.provider import Apns
from pabal.providers.apns.settings import ApnsSettings

__all__ = ["Apns", "ApnsSettings"]
