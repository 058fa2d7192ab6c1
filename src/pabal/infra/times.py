"""Times as other languages print them."""

import re

# Java leaves out zero seconds, and its ZonedDateTime adds the zone's name after the offset.
_TIME = re.compile(
    r"(?P<minute>\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d)(?P<seconds>:\d\d(?:\.\d+)?)?"
    r"(?P<offset>[Zz]|[+-]\d\d:?\d\d)(?:\[[\w/+:-]+\])?",
    re.ASCII,
)


def with_seconds(text: str) -> str:
    """Rewrites a time such as `2030-01-31T09:00+09:00` as RFC 3339. Other text is unchanged."""
    time = _TIME.fullmatch(text)
    return f"{time['minute']}{time['seconds'] or ':00'}{time['offset']}" if time else text
