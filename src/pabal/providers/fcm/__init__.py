"""Firebase Cloud Messaging, through its HTTP v1 API."""

from pabal.providers.fcm.provider import Fcm
from pabal.providers.fcm.settings import FcmSettings

__all__ = ["Fcm", "FcmSettings"]
