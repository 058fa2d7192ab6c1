"""The "isolation between callers" guarantee, checked against what the simulators received."""

from typing import NamedTuple

from tests.support.guarantees import _require, _some


class Sent(NamedTuple):
    """A message that the API accepted at this time. Checkers know it by `n`."""

    n: str
    caller: str
    at: float


def check_caller_isolation(sent, arrivals, *, noisy, overtaken_by):
    """No message of a quiet caller waited behind the backlog of a `noisy` one.

    Each reached its vendor, and at most `overtaken_by` messages of noisy callers arrived while it
    waited. That allows for the calls under way, and for the time that it takes to be read. Counting
    messages rather than seconds makes the verdict the same on a slow machine.
    """
    first_at = {}
    for arrival in sorted(arrivals, key=lambda arrival: arrival.at):
        first_at.setdefault(arrival.n, arrival.at)
    flood = [first_at[one.n] for one in sent if one.caller in noisy and one.n in first_at]
    offenders = []
    for one in _some([one for one in sent if one.caller not in noisy]):
        if one.n not in first_at:
            offenders.append(f"n={one.n} of {one.caller} never reached a vendor")
        elif (ahead := sum(one.at < at < first_at[one.n] for at in flood)) > overtaken_by:
            offenders.append(f"n={one.n} of {one.caller} waited for {ahead} of a noisy caller's")
    _require("isolation between callers", offenders)
