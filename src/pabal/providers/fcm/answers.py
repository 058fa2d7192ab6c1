"""Classifies FCM's responses. No I/O."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from pabal.domain.outcomes import Outcome, Verdict
from pabal.providers.http import Response, verdict_by_status

SENT = Verdict.SENT
"""Looked up once, since an enum's attributes are slow to read."""
DEFAULT_THROTTLE = 60.0
UNAUTHENTICATED = "UNAUTHENTICATED"
"""The code of any 401 that is about our own access token."""

_FCM_ERROR = "type.googleapis.com/google.firebase.fcm.v1.FcmError"
_ERROR_CODES = {
    "INVALID_ARGUMENT": Verdict.PERMANENT,
    "UNREGISTERED": Verdict.DEAD,
    "SENDER_ID_MISMATCH": Verdict.PERMANENT,
    "THIRD_PARTY_AUTH_ERROR": Verdict.ACCOUNT,
    "APNS_AUTH_ERROR": Verdict.ACCOUNT,
    "QUOTA_EXCEEDED": Verdict.THROTTLE,
    "UNAVAILABLE": Verdict.RETRY,
    "INTERNAL": Verdict.RETRY,
}
_STATUSES = {
    "INVALID_ARGUMENT": Verdict.PERMANENT,
    "NOT_FOUND": Verdict.ACCOUNT,
    "PERMISSION_DENIED": Verdict.ACCOUNT,
    "RESOURCE_EXHAUSTED": Verdict.THROTTLE,
    "UNAVAILABLE": Verdict.RETRY,
    "INTERNAL": Verdict.RETRY,
}


class _Accepted(Struct, gc=False):
    name: Annotated[str, Meta(min_length=1)]


class _Violation(Struct):
    field: str = ""
    subject: str = ""


class _Detail(Struct, rename="camel"):
    type: str = field(default="", name="@type")
    error_code: str = ""
    field_violations: list[_Violation] = []
    violations: list[_Violation] = []


class _Error(Struct):
    status: str = ""
    details: list[_Detail] = []


class _FcmErrorBody(Struct):
    error: _Error


_decode_accepted = msgspec.json.Decoder(_Accepted).decode
_decode_refusal = msgspec.json.Decoder(_FcmErrorBody).decode


def classify(response: Response, now: float) -> Outcome:
    """Return the outcome that a response stands for, even if its body is malformed."""
    try:
        if response.status == 200:
            name = _decode_accepted(response.body).name
            return Outcome(SENT, None, name[:200] if name.isprintable() else None)
        error = _decode_refusal(response.body).error
    except (ValueError, RecursionError):
        error = _Error()
    verdict, code = _look_up(response.status, error)
    if code == "INVALID_ARGUMENT" and _blames_only_the_token(error):
        # Doubtful, since an app that registers APNs tokens as FCM's gets this for every one.
        return Outcome(Verdict.DEAD, code, doubtful=True)
    retry_after = response.retry_after(now)
    if verdict is Verdict.THROTTLE:
        wait = DEFAULT_THROTTLE if retry_after is None else retry_after
        return Outcome(verdict, code, retry_after=wait, recipient_only=_is_a_devices_quota(error))
    return Outcome(verdict, code, retry_after=retry_after, doubtful=code == "SENDER_ID_MISMATCH")


def _look_up(status: int, error: _Error) -> tuple[Verdict, str]:
    for detail in error.details:
        if detail.type == _FCM_ERROR and detail.error_code in _ERROR_CODES:
            return _ERROR_CODES[detail.error_code], detail.error_code
    if status == 401:
        return Verdict.ACCOUNT, UNAUTHENTICATED
    if error.status in _STATUSES:
        return _STATUSES[error.status], error.status
    return verdict_by_status(status), f"http_{status}"


def _blames_only_the_token(error: _Error) -> bool:
    blamed = {violation.field for detail in error.details for violation in detail.field_violations}
    return blamed == {"message.token"}


def _is_a_devices_quota(error: _Error) -> bool:
    subjects = [quota.subject.lower() for detail in error.details for quota in detail.violations]
    return bool(subjects) and all(subject.startswith("device") for subject in subjects)
