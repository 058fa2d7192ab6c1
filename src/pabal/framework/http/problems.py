"""Turns exceptions into `application/problem+json` responses (RFC 9457)."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from pabal.domain.messages import InvalidField
from pabal.infra.problem_body import ProblemBody
from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.state.interface import StateUnavailable
from pabal.log import LogBroken, LogUnavailable, RecordRefused

logger = logging.getLogger(__name__)
MEDIA_TYPE = "application/problem+json"
_MAX_TEXT_LENGTH = 1000


class Problem(Exception):
    """An error to answer a request with: an HTTP status, a stable code and an explanation."""

    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        field: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(detail)
        field = field and _truncate(field)
        self.body = ProblemBody(HTTPStatus(status).phrase, status, code, _truncate(detail), field)
        self.headers = headers

    @classmethod
    def try_again(cls, code: str, detail: str) -> "Problem":
        """Return a 503 that asks the client to retry in a second."""
        return cls(503, code, detail, headers={"Retry-After": "1"})


def _truncate(text: str) -> str:
    """Shorten an error's text, which may quote input of any length, by cutting out the middle.

    The cause of the error is at one end or the other.
    """
    half = _MAX_TEXT_LENGTH // 2
    return text if len(text) <= _MAX_TEXT_LENGTH else f"{text[:half]}…{text[-half:]}"


_OUTAGES: dict[type[Exception], tuple[str, str]] = {
    LogUnavailable: ("log_unavailable", "The log cannot take the request now."),
    # The API bounds its records, so it is the topic that is missing or set up wrongly.
    RecordRefused: ("log_unavailable", "The log refuses the request's records."),
    LogBroken: ("log_unavailable", "The log cannot take the request now."),
    StateUnavailable: ("state_unavailable", "The Idempotency-Key cannot be checked now."),
    StoreUnavailable: ("store_unavailable", "The database cannot be reached now."),
}
EXPECTED_ERRORS = (Problem, InvalidField, HTTPException, *_OUTAGES)


def problem_of(error: Exception) -> Problem:
    """Return the `Problem` that describes an exception. An unexpected one becomes a bare 500."""
    match error:
        case Problem():
            return error
        case InvalidField():
            detail = f"{error.field or 'the request'}: {error}"
            return Problem(422, error.code, detail, error.field or None)
        case HTTPException():
            status = HTTPStatus(error.status_code)
            return Problem(status, status.name.lower(), status.description, None, error.headers)
        case _ if outage := _OUTAGES.get(type(error)):
            return Problem.try_again(*outage)
        case _:
            return Problem(500, "internal_error", "The server's log has the cause.")


async def error_response(_: Request, error: Exception) -> Response:
    """Return the HTTP response for any exception, and log the cause of an outage."""
    if type(error) in _OUTAGES:
        logger.warning("answered 503", extra={"cause": str(error)})
    problem = problem_of(error)
    return Response(
        msgspec.json.encode(problem.body), problem.body.status, problem.headers, MEDIA_TYPE
    )
