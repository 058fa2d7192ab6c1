"""An NHN Cloud provider's settings. Each of its two products has keys of its own."""

from pabal.domain.messages import Channel
from pabal.providers.korean.settings import KoreanSettings, sender_digits

_GROUPS: dict[Channel, tuple[str, ...]] = {
    "sms": ("app_key", "secret_key", "sender"),
    "alimtalk": ("alimtalk_app_key", "alimtalk_secret_key", "sender_key"),
}


class NhnSettings(KoreanSettings, frozen=True, kw_only=True):
    """The keys and sender for NHN Cloud's SMS product, its AlimTalk product, or both."""

    app_key: str | None = None
    secret_key: str | None = None
    sender: str | None = None
    alimtalk_app_key: str | None = None
    alimtalk_secret_key: str | None = None
    sender_key: str | None = None
    """The key of the KakaoTalk channel's sender profile."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for channel, names in _GROUPS.items():
            missing = [name for name in names if getattr(self, name) is None]
            if 0 < len(missing) < len(names):
                raise ValueError(f"{' and '.join(missing)} must be given too, for {channel}")
        if not self.channels():
            groups = (f"{', '.join(names)} for {channel}" for channel, names in _GROUPS.items())
            raise ValueError(f"give {'; or '.join(groups)}; or both")
        self.check_keys("app_key", "secret_key", *_GROUPS["alimtalk"])
        if self.sender is not None:
            sender_digits(self.sender)

    def channels(self) -> tuple[Channel, ...]:
        return tuple(
            channel for channel, names in _GROUPS.items() if getattr(self, names[0]) is not None
        )
