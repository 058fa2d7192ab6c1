"""Classification of NHN Cloud's responses to sends. No I/O.

A failure can be at any of three levels: the HTTP status, the `header`, or a recipient's code.
"""

from collections.abc import Callable
from typing import Any

from pabal.domain.outcomes import Outcome, Verdict
from pabal.providers.http import Response
from pabal.providers.korean import reading
from pabal.providers.korean.reading import Json, code_of, dig, id_of, objects
from pabal.providers.nhn.codes import CodeTables

_CONTRADICTORY = Outcome(Verdict.UNKNOWN, "contradictory_answer")
_REQUEST_FAILED = "3"


def classify(
    response: Response, codes: CodeTables, tickets: list[str], vendor_id: Callable[[str], str]
) -> Outcome | list[Outcome]:
    """Return one outcome for the whole request, or a list with one for each ticket.

    `vendor_id` turns NHN's request id into the id that is stored with an accepted delivery.
    """
    answer = reading.document(response.body)
    code = code_of(dig(answer, "header", "resultCode"))
    data = dig(answer, "body", "data") or dig(answer, "message")
    rows = objects(dig(data, "sendResultList") or dig(data, "sendResults"))
    if not rows:
        outcome = _refusal(response, codes, code)
        return [outcome] * len(tickets) if code in codes.request_wide else outcome
    request_id = id_of(dig(data, "requestId"))
    accepted = Outcome(Verdict.SENT, None, vendor_id(request_id) if request_id else None)
    if not succeeded(answer) or response.status != 200 or data.get("statusCode") == _REQUEST_FAILED:
        accepted = _CONTRADICTORY
    outcomes = {_ticket_in(row, tickets): _outcome(row, codes, accepted) for row in rows}
    return [outcomes.get(ticket, reading.MISSING) for ticket in tickets]


def succeeded(answer: Any) -> bool:
    """Return whether the response's `header` reports success."""
    return dig(answer, "header", "isSuccessful") is True


def grouping_key(row: Json) -> object:
    """Return a row's `recipientGroupingKey`, in which we send the delivery's ticket."""
    # The second spelling is that of a sample in NHN's guide.
    return row.get("recipientGroupingKey") or row.get("recipientGropuingKey")


def _refusal(response: Response, codes: CodeTables, code: str | None) -> Outcome:
    if code is None or code == "0":
        return reading.refusal(response, None, None)
    unlisted = Verdict.ELSEWHERE if response.status == 200 else None
    throttled = Verdict.THROTTLE if response.status == 429 else None
    return reading.refusal(response, code, throttled or codes.verdicts.get(code, unlisted))


def _ticket_in(row: Json, tickets: list[str]) -> str | None:
    key, place = grouping_key(row), row.get("recipientSeq")
    if isinstance(key, str):
        return key
    return tickets[place - 1] if isinstance(place, int) and 0 < place <= len(tickets) else None


def _outcome(row: Json, codes: CodeTables, accepted: Outcome) -> Outcome:
    code = code_of(row.get("resultCode"))
    if code is None:
        return reading.MISSING
    return accepted if code == "0" else Outcome(codes.verdicts.get(code, Verdict.ELSEWHERE), code)
