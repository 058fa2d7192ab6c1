"""Conversions of times for the API: from Unix time, and from what other languages print."""

import re
from datetime import UTC, datetime
from functools import cache
from zoneinfo import available_timezones

from pabal.domain.messages import InvalidField

# Java leaves out zero seconds, and its ZonedDateTime adds the zone's name after the offset.
_TIME = re.compile(
    r"(?P<minute>\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d)(?P<seconds>:\d\d(?:\.\d+)?)?"
    r"(?:(?P<offset>[Zz]|[+-]\d\d:?\d\d)(?:\[[\w/+:-]+\])?)?",
    re.ASCII,
)
_time_zones = cache(available_timezones)


def check_time_zone(zone: str) -> None:
    """Raise `InvalidField` unless this is the name of a time zone."""
    if zone not in _time_zones():
        raise InvalidField("time_zone", "is not a name such as Asia/Seoul")


def with_seconds(text: str) -> str:
    """Rewrites a time such as `2030-01-31T09:00+09:00` as RFC 3339. Other text is unchanged."""
    time = _TIME.fullmatch(text)
    return f"{time['minute']}{time['seconds'] or ':00'}{time['offset'] or ''}" if time else text


def utc_datetime(seconds: float) -> datetime:
    """Convert a Unix time to a datetime in UTC."""
    return datetime.fromtimestamp(seconds, UTC)


def utc_datetime_ms(seconds: float) -> datetime:
    """Convert a Unix time to a datetime in UTC, rounded to the millisecond."""
    return datetime.fromtimestamp(round(seconds, 3), UTC)


def optional_utc_datetime(seconds: float | None) -> datetime | None:
    """Convert a Unix time to a datetime in UTC. None and 0 mean "not set", and give None."""
    return utc_datetime(seconds) if seconds else None
