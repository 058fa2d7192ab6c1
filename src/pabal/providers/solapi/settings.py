"""A Solapi provider's settings."""

from typing import Annotated

from msgspec import Meta

from pabal.domain.messages import Channel
from pabal.providers.korean.settings import KoreanSettings, sender_digits


class SolapiSettings(KoreanSettings, frozen=True, kw_only=True):
    """A Solapi account's keys, sender and call limits."""

    api_key: str
    api_secret: str
    sender: str
    pf_id: str | None = None
    """The KakaoTalk channel's id at Solapi. It turns AlimTalk on."""
    send_calls: Annotated[int, Meta(ge=10, le=1_000_000)] = 100
    list_calls: Annotated[int, Meta(ge=5, le=1_000_000)] = 20
    """This and `send_calls` are the calls that Solapi allows the account in five seconds."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_keys("api_key", "api_secret", "pf_id")
        sender_digits(self.sender)

    def channels(self) -> tuple[Channel, ...]:
        return ("sms", "alimtalk") if self.pf_id else ("sms",)
