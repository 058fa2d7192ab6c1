"""Defensive parsing of vendors' responses and webhooks, which may be malformed. No I/O."""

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
    """Invert a table of meanings to space-separated codes into one of codes to meanings."""
    return {code: meaning for meaning, listed in codes.items() for code in listed.split()}


def document(body: bytes) -> Any:
    """Parse a JSON body, or return None if it is invalid or has too many values."""
    try:
        return None if has_too_many_values(body) else msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return None


def dig(value: Any, *path: str) -> Any:
    """Return the value at a path of keys in nested JSON objects, or None if there is none."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def objects(value: Any) -> list[Json]:
    """Return the JSON objects in a list, skipping other items. Anything else gives []."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def code_of(value: Any) -> str | None:
    """Return a vendor's code as text, or None if it does not look like a code.

    The same code may come as a number in one response and as a string in another.
    """
    text = str(value) if type(value) in (str, int) else ""
    return text if text and _is_code(text) else None


def id_of(value: Any) -> str:
    """Return a vendor's id if it is short and plain enough to store, or else an empty string."""
    return value if isinstance(value, str) and _is_id(value) else ""


def refusal(response: Response, code: str | None, verdict: Verdict | None) -> Outcome:
    """Return the outcome of a refused request.

    The HTTP status supplies a missing code or verdict.
    """
    verdict = verdict or verdict_by_status(response.status)
    code = code or f"http_{response.status}"
    return Outcome(verdict, code, retry_after=response.retry_after(time()))


def authenticate(given: str | None, expected: str | None) -> None:
    """Raise `NotAuthentic` unless a webhook's secret is set and matches, in constant time."""
    if not (given and expected and given.isascii() and compare_digest(given, expected)):
        raise NotAuthentic


def page_of(answer: Response | Outcome) -> Any:
    """Return the parsed body of a search response.

    Raises `Unreadable`, with a code that is safe to log, unless the status is 200.
    """
    if isinstance(answer, Outcome):
        raise Unreadable(answer.code)
    if answer.status != 200:
        raise Unreadable(f"http_{answer.status}")
    return document(answer.body)
