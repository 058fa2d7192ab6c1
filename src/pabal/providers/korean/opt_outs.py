"""Reading an entry of a vendor's 080 opt-out list. No I/O."""

from datetime import datetime, timedelta, timezone
from time import time

from pabal.infra.addresses import phone_number
from pabal.providers.vendor import OptOut

KOREAN_TIME = timezone(timedelta(hours=9))


def opt_out_of(number: object, date: object) -> OptOut | None:
    """Parse one entry of an opt-out list, or return None if its number is invalid.

    `date` is in ISO 8601, and in Korean time if it names no zone. An opt-out whose date is
    unreadable still counts, from now.
    """
    try:
        return OptOut(phone_number(str(number), "KR"), _latest_time(date))
    except ValueError:
        return None


def _latest_time(date: object) -> float:
    try:
        moment = datetime.fromisoformat(str(date))
        at = moment.replace(tzinfo=moment.tzinfo or KOREAN_TIME).timestamp()
    except (ValueError, OverflowError):
        return time()
    # A time cut to the second must not fall before a consent given earlier in that second.
    return at if moment.microsecond else at + 0.999
