"""The "right recipient" guarantee, checked against what the vendor simulators received."""

import math
from collections import defaultdict
from typing import NamedTuple

from tests.support.guarantees import _require, _some


class Ownership(NamedTuple):
    """A span in which a token, number or email address was a user's.

    `since` is taken before the API call that gave it, and `until` after the one that took it.
    """

    user: str
    address: str
    since: float = 0.0
    until: float = math.inf


def check_right_recipient(user_by_n, arrivals, ownerships, *, slack):
    """Every attempt at a message to a user went to an address that was then theirs.

    `slack` is the time allowed from the loss of an address to the arrival of a send under way.
    """
    spans = defaultdict(list)
    for owned in ownerships:
        spans[owned.user, owned.address].append(owned)
    offenders = [
        f"n={one.n} for {user_by_n[one.n]} reached {one.token} at {one.at:.3f}, not theirs then"
        for one in _some([one for one in arrivals if one.n in user_by_n])
        if not any(s.since <= one.at <= s.until + slack for s in spans[user_by_n[one.n], one.token])
    ]
    _require("right recipient", offenders)
