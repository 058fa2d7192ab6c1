"""Web Push (RFC 8030), with encrypted payloads (RFC 8291) and VAPID (RFC 8292)."""

from pabal.providers.webpush.provider import WebPush
from pabal.providers.webpush.settings import WebPushSettings

__all__ = ["WebPush", "WebPushSettings"]
