"""When each time zone gets a campaign that is sent at a local time. No I/O."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from pabal.domain.messages import InvalidField
from pabal.infra.times import utc_datetime

FIRST_ZONE, LAST_ZONE = "Etc/GMT-14", "Etc/GMT+12"
LONGEST_SPREAD = 27 * 3600
"""Seconds within which every time zone reaches a local time, once the first has."""

_FURTHEST_AHEAD = timedelta(days=29)
_DAY = timedelta(days=1)


def check_not_past(local: datetime, zones: Iterable[str], now: float) -> None:
    """Raise `InvalidField` if the time has passed in all of these zones, or is too far ahead."""
    if local.replace(tzinfo=UTC) > utc_datetime(now) + _FURTHEST_AHEAD:
        raise InvalidField("local_time", f"must be at most {_FURTHEST_AHEAD.days} days ahead")
    if all(local.replace(tzinfo=ZoneInfo(zone)).timestamp() < now for zone in zones):
        raise InvalidField("local_time", "has already passed for everyone")


@lru_cache(maxsize=4096)
def next_occurrence(local: datetime, zone: str, not_before: float) -> float:
    """Return when a zone's clocks show `local`, or that time on a later day if it has passed.

    A time that clocks skip is read with the offset from before the change, so 02:30 becomes 03:30.
    Of a time that they show twice, it is the first.
    """
    moment = local.replace(tzinfo=ZoneInfo(zone))
    while moment.timestamp() < not_before:
        moment += _DAY  # By the wall clock, so it may be 23 or 25 hours.
    return moment.timestamp()
