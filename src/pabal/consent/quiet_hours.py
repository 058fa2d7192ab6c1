"""From 21:00 to 08:00 on the recipient's clock, an advertisement needs consent for the night."""

from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from pabal.channels.registry import CHANNELS
from pabal.consent.rules import AdEligibility, ConsentLevel
from pabal.domain.messages import Channel

_MORNING, _EVENING = time(8), time(21)

_LAST_ARRIVAL = 30
"""Seconds before quiet hours at which a vendor that takes a TTL gives up."""


class SendingWindow(NamedTuple):
    """A day's hours of sending, as Unix times."""

    opens: float
    closes: float
    arrives_by: float


def next_window(channel: Channel, eligibility: AdEligibility, now: float) -> SendingWindow | None:
    """Return the sending window that is open or opens next, or None if any hour is allowed."""
    margin = CHANNELS[channel].quiet_hours_margin
    if margin is None or eligibility.answer is ConsentLevel.ANY_TIME:
        return None
    return _next_window(eligibility.time_zone, margin, int(now))


def local_date(zone: str, now: float) -> date:
    return datetime.fromtimestamp(now, ZoneInfo(zone)).date()


@lru_cache(maxsize=1024)
def _next_window(zone: str, margin: int, second: int) -> SendingWindow:
    today = local_date(zone, second)
    window = _window(zone, today, margin)
    return window if second < window.closes else _window(zone, today + timedelta(1), margin)


def _window(zone: str, day: date, margin: int) -> SendingWindow:
    morning, evening = (
        datetime.combine(day, hour, ZoneInfo(zone)).timestamp() for hour in (_MORNING, _EVENING)
    )
    return SendingWindow(morning, evening - margin, evening - _LAST_ARRIVAL)
