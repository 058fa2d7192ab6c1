"""Classification of Solapi's responses to sends. No I/O."""

from collections import defaultdict

from pabal.domain.outcomes import Outcome, Verdict
from pabal.providers.http import Response
from pabal.providers.korean import reading
from pabal.providers.korean.reading import Json, code_of, dig, id_of, objects
from pabal.providers.solapi import codes

TICKET_FIELD = "pabal"

_REFUSED_AMONG_OTHERS = Outcome(Verdict.RETRY, "refusal_not_matched", recipient_only=True)


def classify(response: Response, numbers: dict[str, str]) -> Outcome | dict[str, Outcome]:
    """Return one outcome for the whole request, or one for each ticket that the response covers.

    `numbers` maps each ticket in the request to its recipient's national number.
    """
    answer = reading.document(response.body)
    accepted, refused = (
        objects(dig(answer, name)) for name in ("messageList", "failedMessageList")
    )
    if not (accepted or refused):
        code = code_of(dig(answer, "errorCode"))
        return reading.refusal(response, code, codes.REQUEST_ERRORS.get(code or ""))
    group = dig(answer, "groupInfo", "groupId")
    outcomes: dict[str, Outcome] = {}
    for row in accepted + refused:
        ticket = ticket_in(row)
        if isinstance(ticket, str):
            outcomes[ticket] = _outcome(row, group)
    unnamed = [row for row in refused if ticket_in(row) is None]
    if unnamed:
        unmentioned = {ticket: to for ticket, to in numbers.items() if ticket not in outcomes}
        outcomes |= _match_by_number(unnamed, unmentioned)
    return outcomes


def ticket_in(row: Json) -> object:
    """Return the ticket that we sent in a message's custom fields, if Solapi echoed it."""
    return dig(row, "customFields", TICKET_FIELD)


def vendor_id(group: object, row: Json) -> str:
    """Return the id to store for a message: its own id and its group's, joined by a colon."""
    return f"{id_of(row.get('messageId'))}:{id_of(group)}"


def _outcome(row: Json, group: object) -> Outcome:
    code = code_of(row.get("statusCode"))
    if code is None:
        return reading.MISSING
    verdict = codes.VERDICTS.get(code, Verdict.ELSEWHERE)
    if verdict is Verdict.SENT:
        named = id_of(group) and id_of(row.get("messageId"))
        return Outcome(verdict, None, vendor_id(group, row) if named else None)
    return Outcome(verdict, code, recipient_only=code in codes.RECIPIENT_ONLY)


def _match_by_number(refused: list[Json], numbers: dict[str, str]) -> dict[str, Outcome]:
    """Match refusals that lack a ticket to deliveries by phone number.

    Several messages may be for one number, so they are matched only if all of them were refused.
    """
    refusals: dict[str, list[Outcome]] = defaultdict(list)
    for row in refused:
        refusals[id_of(row.get("to"))].append(_outcome(row, None))
    tickets: dict[str, list[str]] = defaultdict(list)
    for ticket, number in numbers.items():
        tickets[number].append(ticket)
    outcomes: dict[str, Outcome] = {}
    for number, candidates in tickets.items():
        found = refusals[number]
        if len(found) == len(candidates):
            outcome = found[0] if len(set(found)) == 1 else _REFUSED_AMONG_OTHERS
            outcomes |= dict.fromkeys(candidates, outcome)
    return outcomes
