"""A Web Push provider's settings, and which push services they allow."""

import re
from pathlib import Path

from pabal.providers.vendor import PushSettings

KNOWN_HOSTS = (
    "fcm.googleapis.com",  # Chrome, and most browsers built on it.
    "jmt17.google.com",  # Chromium, and Chrome before release.
    "updates.push.services.mozilla.com",
    "*.push.apple.com",
    "*.notify.windows.com",
)

_is_host_pattern = re.compile(r"(\*\.[a-z0-9-]+\.)?[a-z0-9][a-z0-9.-]*(:[0-9]{1,5})?").fullmatch
_is_subject = re.compile(r"mailto:[^\s@]+@[^\s@]+|https://[^\s/]\S*", re.ASCII).fullmatch


class WebPushSettings(PushSettings, frozen=True, kw_only=True):
    """The settings of a provider with `type = "webpush"`."""

    key_file: Path
    """The VAPID private key."""
    subject: str
    """How a push service can contact the operator."""
    allowed_hosts: tuple[str, ...] = KNOWN_HOSTS
    service_concurrency: int = 250
    """The most calls that one lane of one process has in flight to one push service."""
    ca_file: Path | None = None

    def __post_init__(self) -> None:
        if len(self.subject) > 255 or not _is_subject(self.subject):
            raise ValueError("subject must be a mailto: or https: URL, as in mailto:it@example.com")
        if not (self.allowed_hosts and all(map(_is_host_pattern, self.allowed_hosts))):
            raise ValueError(
                "allowed_hosts must list lower-case hosts,"
                " as in push.example.com, *.example.com or push.example.com:8443"
            )
        if self.service_concurrency < 1:
            raise ValueError("service_concurrency must be at least 1")

    def service_of(self, host: str) -> str | None:
        """Return the entry of `allowed_hosts` that covers a host, with its port unless 443."""
        for pattern in self.allowed_hosts:
            allowed = pattern.removesuffix(":443")
            if host == allowed or (allowed[0] == "*" and host.endswith(allowed[1:])):
                return pattern
        return None
