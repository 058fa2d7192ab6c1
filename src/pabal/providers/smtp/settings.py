"""An SMTP provider's settings."""

import re
import ssl
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Literal

import certifi
from msgspec import Meta

from pabal.domain.messages import Channel
from pabal.infra.field_errors import matching
from pabal.providers.http.origin import check_origin, is_loopback
from pabal.providers.smtp.mail import MailComposer
from pabal.providers.vendor import VendorSettings

_is_name = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?", re.ASCII).fullmatch
_SnsTopic = Annotated[
    str,
    matching(
        r"^arn:aws(-cn|-us-gov)?:sns:[a-z]{2}(-[a-z]+)+-[0-9]:[0-9]{12}:[A-Za-z0-9_-]{1,256}\Z",
        "a topic's ARN, such as arn:aws:sns:ap-northeast-2:123456789012:bounces",
    ),
]


class SmtpSettings(VendorSettings, frozen=True, kw_only=True):
    """An SMTP server's address and credentials, and the sender of its mail."""

    host: str
    port: Annotated[int, Meta(ge=1, le=65535)] = 587
    security: Literal["starttls", "tls", "none"] = "starttls"
    username: str | None = None
    password: str | None = None
    sender: str
    reply_to: str | None = None
    ca_file: Path | None = None
    connections: Annotated[int, Meta(ge=1, le=1000)] = 10
    """The most connections that each lane opens, in each process."""
    sns_topics: tuple[_SnsTopic, ...] = ()
    """The Amazon SNS topics that may post SES's bounces and complaints to /bounces/NAME."""
    sns_endpoint: str | None = None
    """The origin of a stand-in for Amazon SNS, for tests."""

    def __post_init__(self) -> None:
        if not (_is_name(self.host) or _is_ip_address(self.host)):
            raise ValueError("host must be a name or an IP address alone, as in smtp.example.com")
        if self.security not in ("starttls", "tls", "none"):
            raise ValueError("security must be starttls, tls or none")
        if self.port == 465 and self.security != "tls":
            raise ValueError('port 465 speaks TLS from the start: set security = "tls"')
        if bool(self.username) != bool(self.password):
            raise ValueError("username and password go together")
        if self.security == "none" and self.password and not self._is_loopback():
            raise ValueError(
                "security must be starttls or tls, or the password would travel in the clear"
            )
        if self.sns_endpoint is not None:
            check_origin("sns_endpoint", self.sns_endpoint)
        MailComposer(self.sender, self.reply_to)

    def channels(self) -> tuple[Channel, ...]:
        return ("email",)

    def tls_context(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.ca_file or certifi.where())

    def _is_loopback(self) -> bool:
        return is_loopback(f"//[{self.host}]" if ":" in self.host else f"//{self.host}")


def _is_ip_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True
