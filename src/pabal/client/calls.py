"""One call to the API, with its retries. No I/O.

A `Plan` is a generator that yields the I/O it needs, so sync and async clients share one logic.
"""

import json
import math
import random
import secrets
import time
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Generator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias, TypeVar

from pabal.client import errors
from pabal.client.errors import ApiError, PabalError

T = TypeVar("T")


class ApiRequest(NamedTuple):
    """Asks the client to make an HTTP request, and send back an `ApiResponse` or `NoResponse`."""

    method: str
    path: str
    body: bytes | None
    headers: dict[str, str]


class ApiResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class NoResponse(NamedTuple):
    """A request that failed without an HTTP response, as by a timeout or a lost connection."""

    cause: str
    maybe_sent: bool
    """Whether any of the request may have been written."""
    retryable: bool = True


class Pause(NamedTuple):
    """Asks the client to sleep."""

    seconds: float


class Pull(NamedTuple):
    """Asks the client for an async iterator's next item, or `END` when there is none."""

    items: AsyncIterator[Any]


END = object()
Plan: TypeAlias = Generator[ApiRequest | Pause | Pull, Any, T]

_MAX_SECONDS = 3600
_KEY_MARGIN = 120
"""How long a made-up key outlives the last attempt, which may be held up on its way."""
_FIRST_DELAY, _MAX_DELAY = 0.2, 5.0
_REFUSALS: dict[int, type[ApiError]] = {
    **dict.fromkeys((400, 413, 422), errors.InvalidRequest),
    401: errors.Unauthorized,
    403: errors.Forbidden,
    404: errors.NotFound,
    409: errors.Conflict,
    429: errors.RateLimited,
    **dict.fromkeys(range(500, 600), errors.Unavailable),
}


@dataclass(frozen=True)
class Api:
    """Builds the plans for API calls, retrying lost connections, 429 and 5xx with backoff."""

    url: str
    """With no password: errors quote it."""
    timeout: float
    retry_for: float
    clock: Callable[[], float] = time.time
    """The wall clock, which like a key's lifetime goes on while this machine is suspended."""

    def __post_init__(self) -> None:
        if not (0 < self.timeout <= _MAX_SECONDS and 0 <= self.retry_for <= _MAX_SECONDS):
            raise ValueError(f"timeout and retry_for are seconds, at most {_MAX_SECONDS}")

    def submit(self, path: str, body: bytes, key: str | None) -> Plan[list[str]]:
        """POST messages and return their ids. Retries reuse the Idempotency-Key, so send once."""
        headers = {"Idempotency-Key": secrets.token_urlsafe(16) if key is None else key}
        if key is None:
            lifetime = self.retry_for + self.timeout + _KEY_MARGIN
            headers["Idempotency-Key-Lifetime"] = str(math.ceil(lifetime))
        answer = yield from self.call("POST", path, body, headers)
        return list(answer["ids"])

    def call(
        self,
        method: str,
        path: str,
        body: object = None,
        headers: Mapping[str, str] | None = None,
        repeatable: bool = True,
    ) -> Plan[Any]:
        """Make a request and return its parsed JSON or its CSV text, or raise `PabalError`.

        Unless `repeatable`, it is retried only while it cannot have had an effect.
        """
        request = ApiRequest(method, path, None, dict(headers or {}))
        if body is not None:
            request = request._replace(body=body if isinstance(body, bytes) else encode(body))
            request.headers.setdefault("Content-Type", "application/json")
        deadline, delay, in_doubt = self.clock() + self.retry_for, _FIRST_DELAY, False
        while True:
            reply = yield request
            try:
                return self._parse(reply)
            except PabalError as error:
                in_doubt = error.in_doubt = in_doubt or error.in_doubt
                pause = _pause_after(reply, delay)
                if pause is None or (in_doubt and not repeatable):
                    raise
                if self.clock() + pause >= deadline:
                    raise
                yield Pause(pause)
                if self.clock() >= deadline:  # The process was frozen.
                    raise
            delay = min(2 * delay, _MAX_DELAY)

    def _parse(self, reply: ApiResponse | NoResponse) -> Any:
        error: PabalError
        if isinstance(reply, NoResponse):
            error = errors.Unreachable(f"cannot reach {self.url}: {reply.cause}")
            error.in_doubt = reply.maybe_sent
            raise error
        if reply.status == 200 and reply.headers.get("content-type", "").startswith("text/csv"):
            return reply.body.decode()
        document = _json_object(reply.body)
        if reply.status == 204 or (reply.status // 100 == 2 and document is not None):
            return document
        problem = document or {}
        error = _REFUSALS.get(reply.status, ApiError)(
            reply.status,
            problem.get("code", "foreign_answer"),
            problem.get("detail", f"{self.url} answered, and not as Pabal does"),
            problem.get("field"),
            _retry_after(reply),
        )
        error.in_doubt = reply.status // 100 in (2, 5)
        raise error


def encode(value: object) -> bytes:
    return _ENCODER.encode(value).encode()


def checked_key(key: str | None) -> str | None:
    if key is not None and not (key and key.isprintable() and key == key.strip()):
        raise ValueError("idempotency_key must be printable text, with no space at either end")
    return key


def _as_json(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")


_ENCODER = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_as_json
)


def _json_object(body: bytes) -> dict[str, Any] | None:
    try:
        document = json.loads(body)
    except ValueError:
        return None
    return document if isinstance(document, dict) else None


def _retry_after(answer: ApiResponse) -> float | None:
    seconds = answer.headers.get("retry-after", "")
    return float(seconds) if seconds.isdecimal() else None


def _pause_after(reply: ApiResponse | NoResponse, delay: float) -> float | None:
    """Return the seconds to wait before a retry, or None if a retry would not help."""
    jittered = delay * random.uniform(0.5, 1)
    if isinstance(reply, NoResponse):
        return jittered if reply.retryable else None
    if reply.status == 429 or reply.status >= 500:
        return jittered + (_retry_after(reply) or 0)
    return None
