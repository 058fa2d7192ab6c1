"""The time zone of recipients whose own is not known."""

from pabal.settings.model import Settings


def default_time_zone(settings: Settings) -> str:
    """Return the zone of recipients who have none: the setting, or else one of the region's."""
    if settings.ads.time_zone or settings.region == "KR":  # Spares most the slow import.
        return settings.ads.time_zone or "Asia/Seoul"
    from phonenumbers import example_number, timezone

    number = example_number(settings.region)
    zone = timezone.time_zones_for_number(number)[0] if number else timezone.UNKNOWN_TIMEZONE
    return "UTC" if zone == timezone.UNKNOWN_TIMEZONE else zone
