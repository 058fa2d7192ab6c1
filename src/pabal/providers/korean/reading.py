"""Reading what the vendors write, which may be anything. No I/O."""

import re
from hmac import compare_digest
from time import time
from typing import Any, TypeVar

import msgspec

from pabal.domain.outcomes import Outcome, Verdict
from pabal.infra.json_documents import has_too_many_values
from pabal.providers.http import Response, verdict_by_status
from pabal.providers.vendor import NotAuthentic, Unreadable

Json = dict[str, Any]
Meaning = TypeVar("Meaning")

MISSING = Outcome(Verdict.UNKNOWN, "missing_from_answer")

# Codes are logged, so nothing long enough to be a phone number passes for one.
_is_code = re.compile(r"-?[A-Za-z]{0,40}[0-9]{0,5}").fullmatch
_is_id = re.compile(r"[\w.+=/-]{1,64}", re.ASCII).fullmatch


def by_code(codes: dict[Meaning, str]) -> dict[str, Meaning]:
    """Turns lists of codes, with spaces between them, into a table."""
    return {code: meaning for meaning, listed in codes.items() for code in listed.split()}


def document(body: bytes) -> Any:
    """None unless it is JSON, and within the limit."""
    try:
        return None if has_too_many_values(body) else msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return None


def dig(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def code_of(value: Any) -> str | None:
    """The same code may come as a number in one answer and as a string in another."""
    text = str(value) if type(value) in (str, int) else ""
    return text if text and _is_code(text) else None


def id_of(value: Any) -> str:
    """Empty unless it is fit to be stored."""
    return value if isinstance(value, str) and _is_id(value) else ""


def refusal(response: Response, code: str | None, verdict: Verdict | None) -> Outcome:
    """The status stands in for a code or a verdict that is not known."""
    verdict = verdict or verdict_by_status(response.status)
    code = code or f"http_{response.status}"
    return Outcome(verdict, code, retry_after=response.retry_after(time()))


def authenticate(given: str | None, expected: str | None) -> None:
    if not (given and expected and given.isascii() and compare_digest(given, expected)):
        raise NotAuthentic


def page_of(answer: Response | Outcome) -> Any:
    """The document in an answer to a search. Raises `Unreadable` with a code fit for the log."""
    if isinstance(answer, Outcome):
        raise Unreadable(answer.code)
    if answer.status != 200:
        raise Unreadable(f"http_{answer.status}")
    return document(answer.body)
