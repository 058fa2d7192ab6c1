"""Language tags, and the settings by which a template formats numbers and dates for a reader."""

from collections.abc import Iterator

from msgspec import Struct

from pabal.infra.times import check_time_zone
from pabal.settings import Settings
from pabal.settings.time_zone import default_time_zone


class LocaleSettings(Struct, frozen=True, gc=False):
    """A reader's language and time zone, and the region that supplies the default currency."""

    locale: str | None = None
    """A language tag, such as `en-GB`. None if it is not known."""
    time_zone: str = "UTC"
    region: str = "KR"

    @classmethod
    def default(cls, settings: Settings) -> "LocaleSettings":
        """Return the settings for a reader of whom nothing is known."""
        return cls(None, default_time_zone(settings), settings.region)

    def with_reader(self, locale: str | None, time_zone: str | None) -> "LocaleSettings":
        """Return these settings with whatever is known of one reader in their place.

        Raises `InvalidField` for an unknown time zone.
        """
        if locale is None and time_zone is None:
            return self
        if time_zone is not None:
            check_time_zone(time_zone)
        return LocaleSettings(locale or self.locale, time_zone or self.time_zone, self.region)


def comparable_tag(tag: str) -> str:
    """Return the form in which `en_GB`, `en-gb` and `en-GB` are equal."""
    return tag.replace("_", "-").lower()


def fallback_tags(tag: str | None) -> Iterator[str]:
    """Yield a tag and each shorter one in comparable form: `zh-hant-tw`, `zh-hant`, `zh`."""
    tag = tag and comparable_tag(tag)
    while tag:
        yield tag
        tag = tag.rpartition("-")[0]
