"""Classifies a vendor's response by its HTTP status, when its body cannot be understood."""

from pabal.domain.outcomes import Verdict

_VERDICTS = {
    # The address is wrong, or the credentials are; the recipient is never blamed on a guess.
    401: Verdict.ACCOUNT,
    402: Verdict.ACCOUNT,
    403: Verdict.ACCOUNT,
    404: Verdict.ACCOUNT,
    405: Verdict.ACCOUNT,
    407: Verdict.ACCOUNT,
    410: Verdict.ACCOUNT,
    408: Verdict.RETRY,
    421: Verdict.RETRY,
    429: Verdict.THROTTLE,
    503: Verdict.RETRY,
}
_BY_CLASS = {3: Verdict.ACCOUNT, 4: Verdict.PERMANENT}


def verdict_by_status(status: int) -> Verdict:
    """Return the verdict for a response of which only the HTTP status is understood.

    A gateway's 5xx, or a 2xx that is not the vendor's, is UNKNOWN: the message may have been sent.
    """
    return _VERDICTS.get(status) or _BY_CLASS.get(status // 100, Verdict.UNKNOWN)
