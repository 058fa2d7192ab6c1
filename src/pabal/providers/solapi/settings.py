"""A Solapi provider's settings."""

from pabal.domain.messages import Channel
from pabal.providers.korean.settings import KoreanSettings, sender_digits


class SolapiSettings(KoreanSettings, frozen=True, kw_only=True):
    api_key: str
    api_secret: str
    sender: str
    pf_id: str | None = None
    """The KakaoTalk channel's id at Solapi. It turns AlimTalk on."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_keys("api_key", "api_secret", "pf_id")
        sender_digits(self.sender)

    def channels(self) -> tuple[Channel, ...]:
        return ("sms", "alimtalk") if self.pf_id else ("sms",)
