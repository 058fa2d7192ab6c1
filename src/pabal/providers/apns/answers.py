"""Classifies APNs's responses. No I/O."""

import msgspec
from msgspec import Struct

from pabal.domain.outcomes import Outcome, Verdict
from pabal.providers.http import Response, verdict_by_status

# The sandbox in place of production, or another app's bundle id, causes these for every token.
_DOUBTFUL = ("BadDeviceToken", "DeviceTokenNotForTopic")
_REASONS = {
    Verdict.PERMANENT: (
        "BadCollapseId",
        "BadExpirationDate",
        "BadMessageId",
        "BadPath",
        "BadPriority",
        "DuplicateHeaders",
        "InvalidPushType",
        "MethodNotAllowed",
        "MissingDeviceToken",
        "PayloadEmpty",
        "PayloadTooLarge",
    ),
    Verdict.DEAD: (*_DOUBTFUL, "ExpiredToken", "Unregistered"),
    Verdict.ACCOUNT: (
        "BadCertificate",
        "BadCertificateEnvironment",
        "BadEnvironmentKeyIdInToken",
        "BadTopic",
        "ExpiredProviderToken",
        "Forbidden",
        "InvalidProviderToken",
        "MissingProviderToken",
        "MissingTopic",
        "TopicDisallowed",
        "UnrelatedKeyIdInToken",
    ),
    Verdict.THROTTLE: ("TooManyProviderTokenUpdates", "TooManyRequests"),
    Verdict.RETRY: ("IdleTimeout", "InternalServerError", "ServiceUnavailable", "Shutdown"),
}
_VERDICTS = {reason: verdict for verdict, reasons in _REASONS.items() for reason in reasons}


class _ApnsErrorBody(Struct):
    reason: str = ""
    timestamp: object = None


_decode = msgspec.json.Decoder(_ApnsErrorBody).decode


def classify(response: Response, now: float) -> Outcome:
    """Return the outcome of any response but a plain 200."""
    try:
        refusal = _decode(response.body)
    except (ValueError, RecursionError):
        refusal = _ApnsErrorBody()
    reason, retry_after = refusal.reason, response.retry_after(now)
    verdict = _VERDICTS.get(reason)
    if verdict is None:
        code = f"http_{response.status}"
        return Outcome(verdict_by_status(response.status), code, retry_after=retry_after)
    if verdict is Verdict.DEAD:
        dead_at = _seconds(refusal.timestamp, now)
        return Outcome(verdict, reason, dead_at=dead_at, doubtful=reason in _DOUBTFUL)
    one_device = reason == "TooManyRequests"
    return Outcome(verdict, reason, retry_after=retry_after, recipient_only=one_device)


def _seconds(milliseconds: object, now: float) -> float | None:
    if isinstance(milliseconds, int | float) and milliseconds >= 0:
        # A time still to come would overrule registrations that have not happened yet.
        return min(milliseconds, now * 1000) / 1000
    return None
