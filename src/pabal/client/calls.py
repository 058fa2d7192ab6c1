"""One call to the API, with its retries. No I/O.

A plan is a generator. It yields what it needs done, and a client does that in its own way.
"""

import json
import math
import random
import secrets
import time
from collections.abc import AsyncIterator, Callable, Generator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias, TypeVar

from pabal.client import errors
from pabal.client.errors import ApiError, PabalError

T = TypeVar("T")


class Request(NamedTuple):
    """Gives an `Answer` or a `Silence`."""

    method: str
    path: str
    body: bytes | None
    headers: dict[str, str]


class Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class Silence(NamedTuple):
    cause: str
    left: bool
    """Whether any of the request may have been written."""
    passing: bool = True


class Pause(NamedTuple):
    seconds: float


class Pull(NamedTuple):
    """Gives the next item, or raises what the iterator raises. At its end it gives `END`."""

    items: AsyncIterator[Any]


END = object()
Plan: TypeAlias = Generator[Request | Pause | Pull, Any, T]

_LONGEST_PATIENCE = 3600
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
    url: str
    """With no password: errors quote it."""
    timeout: float
    retry_for: float
    clock: Callable[[], float] = time.time
    """The wall clock, which like a key's lifetime goes on while this machine is suspended."""

    def __post_init__(self) -> None:
        if not (0 < self.timeout <= _LONGEST_PATIENCE and 0 <= self.retry_for <= _LONGEST_PATIENCE):
            raise ValueError(f"timeout and retry_for are seconds, at most {_LONGEST_PATIENCE}")

    def submit(self, path: str, body: bytes, key: str | None) -> Plan[list[str]]:
        """The ids of messages. Every attempt has the same Idempotency-Key, and so sends once."""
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
        """The parsed answer. Unless `repeatable`, it is retried only while it has had no effect."""
        request = Request(method, path, None, dict(headers or {}))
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

    def _parse(self, reply: Answer | Silence) -> Any:
        error: PabalError
        if isinstance(reply, Silence):
            error = errors.Unreachable(f"cannot reach {self.url}: {reply.cause}")
            error.in_doubt = reply.left
            raise error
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


def _retry_after(answer: Answer) -> float | None:
    seconds = answer.headers.get("retry-after", "")
    return float(seconds) if seconds.isdecimal() else None


def _pause_after(reply: Answer | Silence, delay: float) -> float | None:
    """None if a repeat would fare no better."""
    jittered = delay * random.uniform(0.5, 1)
    if isinstance(reply, Silence):
        return jittered if reply.passing else None
    if reply.status == 429 or reply.status >= 500:
        return jittered + (_retry_after(reply) or 0)
    return None
