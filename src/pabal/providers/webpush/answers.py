"""Classifies a push service's response. No I/O."""

from pabal.domain.outcomes import Outcome, Verdict
from pabal.providers.http import Response, verdict_by_status

_ACCEPTED = Outcome(Verdict.SENT)
_THROTTLED = 406, 429
"""Microsoft's push service throttles with 406."""


def classify(response: Response, now: float) -> Outcome:
    """Return the outcome of a response, which says nothing about other push services."""
    status = response.status
    if status in (200, 201, 202):
        return _ACCEPTED
    code = f"http_{status}"
    if status in (404, 410):
        return Outcome(Verdict.DEAD, code)
    if status in (401, 403):
        # One subscription made with another VAPID key gets this, and so do all if ours is wrong.
        return Outcome(Verdict.PERMANENT, code, doubtful=True)
    verdict = Verdict.THROTTLE if status in _THROTTLED else verdict_by_status(status)
    if verdict in (Verdict.PERMANENT, Verdict.ACCOUNT):
        # The browser chose the URL, so a redirect or a 405 is no fault of the settings.
        return Outcome(Verdict.PERMANENT, code)
    return Outcome(verdict, code, retry_after=response.retry_after(now), recipient_only=True)
