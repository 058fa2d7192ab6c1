"""Classification of Twilio's responses and message statuses. No I/O.

Twilio adds and splits codes from time to time, so every table has a default.
"""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from pabal.domain.outcomes import Outcome, Verdict
from pabal.domain.receipts import Receipt, Result, Ticket
from pabal.providers.code_meanings import BY_VERDICT, Meaning
from pabal.providers.http import Response, verdict_by_status

SID = "(?:SM|MM)[0-9a-fA-F]{32}"

_CODES_BY_VERDICT = {
    Verdict.THROTTLE: (20429, 21611, 30001, 30022),
    # Credentials and account status, our callback's address, the sender, the messaging service.
    Verdict.ACCOUNT: (
        *(20003, 20005, 20008, 20404, 21608, 30002, 21609),
        *(21212, 21603, 21606, 21659, 21660, 21661, 30032, 30034),
        *(21701, 21704, 21705),
    ),
    # No way from this sender to this number or country. That says nothing of other messages.
    Verdict.ELSEWHERE: (21266, 21408, 21612, 21703),
    Verdict.DEAD: (21211, 21614, 21635, 30005, 30006),
    Verdict.OPT_OUT: (21610,),
    Verdict.PERMANENT: (21265, 21268, 21602, 21617, 30004, 30007, 30019, 30450),
    Verdict.RETRY: (30003, 30008),
}
_VERDICTS = {code: verdict for verdict, codes in _CODES_BY_VERDICT.items() for code in codes}
_HANDSET_UNREACHABLE = 30003
_BLOCKED = 30004
MEANINGS: dict[str, Meaning] = {
    **{str(code): BY_VERDICT.get(each, "no_route_to_number") for code, each in _VERDICTS.items()},
    "21617": "message_too_long",
    "30003": "phone_unreachable",
    "30004": "number_blocked",
    "30007": "filtered_as_spam",
}

_FAILURES = ("failed", "undelivered")
_RESULTS_BY_STATUS = {
    "delivered": Result.DELIVERED,
    "read": Result.DELIVERED,
    "canceled": Result.REJECTED,
    "partially_delivered": Result.UNKNOWN,
}
_RESULTS_BY_VERDICT = {
    Verdict.DEAD: Result.UNREACHABLE,
    Verdict.OPT_OUT: Result.OPTED_OUT,
    Verdict.PERMANENT: Result.REJECTED,
    Verdict.ELSEWHERE: Result.REJECTED,
}
_RESULTS_BY_CODE = {_HANDSET_UNREACHABLE: Result.UNREACHABLE} | {
    code: _RESULTS_BY_VERDICT[verdict]
    for code, verdict in _VERDICTS.items()
    if verdict in _RESULTS_BY_VERDICT
}

_Code = Annotated[int, Meta(ge=0, le=999_999)]


class MessageState(Struct, gc=False):
    """The fields that we read from Twilio's Message resource."""

    sid: Annotated[str, Meta(pattern=rf"\A{SID}\Z")]
    status: str = ""
    error_code: _Code | None = None


class _TwilioError(Struct, gc=False):
    code: _Code | None = None


decode_state = msgspec.json.Decoder(MessageState, strict=False).decode
_decode_refusal = msgspec.json.Decoder(_TwilioError, strict=False).decode


def classify(response: Response, now: float) -> Outcome:
    """Return the outcome of a send, from Twilio's error code or else the HTTP status."""
    status, code = response.status, None
    default = verdict_by_status(status)
    try:
        if status in (200, 201):
            state = decode_state(response.body)
            if state.status not in _FAILURES:
                return Outcome(Verdict.SENT, None, state.sid)
            default, code = Verdict.RETRY, state.error_code
        else:
            code = _decode_refusal(response.body).code
    except (ValueError, RecursionError):
        pass
    return Outcome(
        _VERDICTS.get(code or 0, default),
        str(code) if code else f"http_{status}",
        retry_after=response.retry_after(now),
        recipient_only=code in (_HANDSET_UNREACHABLE, _BLOCKED),
    )


def receipt(ticket: Ticket, sid: str | None, status: str, code: int | None) -> Receipt | None:
    """Return the receipt for a Twilio message status, or None if the status is not final."""
    if status in _FAILURES:
        result = _RESULTS_BY_CODE.get(code or 0, Result.FAILED)
    elif status in _RESULTS_BY_STATUS:
        result = _RESULTS_BY_STATUS[status]
    else:
        return None
    return Receipt(
        ticket, result, str(code) if code else status, vendor_id=sid, blocked=code == _BLOCKED
    )
