"""What the client raises. An argument that can never be right is a plain `ValueError`.

PabalError
├── Unreachable        no answer
├── ApiError           an answer that says no
│   ├── Unauthorized, Forbidden, NotFound, Conflict, InvalidRequest
│   └── RateLimited, Unavailable       once the retries are over
├── BulkStopped
├── NotFinal
└── BadCallback
"""

from pabal.client.results import Message


class PabalError(Exception):
    """The base class of the client's errors."""

    in_doubt = False
    """Whether the request may have taken effect anyway: its response was lost, or was a 5xx."""

    def __reduce__(self) -> tuple[object, ...]:
        # Task queues pickle errors, and the default would call `__init__` with `args`.
        return type(self).__new__, (type(self), *self.args), self.__dict__


class Unreachable(PabalError):
    """The platform gave no answer."""


class ApiError(PabalError):
    """The API refused a request. `code` is stable; `field` names the cause, as in `to[2].phone`."""

    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        field: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(f"{detail} ({status} {code})")
        self.status = status
        self.code = code
        self.detail = detail
        self.field = field
        self.retry_after = retry_after


class Unauthorized(ApiError):
    """401: the key is unknown or revoked."""


class Forbidden(ApiError):
    """403: the key may not do this."""


class NotFound(ApiError):
    """404: there is no such message, user or template."""


class Conflict(ApiError):
    """409: it is too late, as for cancelling a message that is final."""


class InvalidRequest(ApiError):
    """400, 413 or 422: the request was refused as a whole."""


class RateLimited(ApiError):
    """429: the key was still over its limit when the retries ended."""


class Unavailable(ApiError):
    """5xx: the platform was still failing when the retries ended."""


class BulkStopped(PabalError):
    """A bulk send ended early, for the reason in `__cause__`. Recipients count from 0.

    The first `len(ids)` were accepted. The next `doubtful` may have been, and the rest were not.
    `culprit` is the recipient that the platform refused, if it named one or its request.
    """

    def __init__(self, ids: list[str], doubtful: int, culprit: int | None, cause: str) -> None:
        doubt = f" and {doubtful:,} in doubt" if doubtful else ""
        blame = "" if culprit is None else f", at recipient {culprit:,}"
        super().__init__(f"stopped with {len(ids):,} accepted{doubt}{blame}: {cause}")
        self.ids = ids
        self.doubtful = doubtful
        self.culprit = culprit
        self.in_doubt = bool(doubtful)


class NotFinal(PabalError):
    """The wait is over and the `message` is still on its way."""

    def __init__(self, message: Message) -> None:
        super().__init__(f"message {message.id} is {message.status}, and not final yet")
        self.message = message


class BadCallback(PabalError):
    """A callback's signature is wrong, or its timestamp is over five minutes from now."""
