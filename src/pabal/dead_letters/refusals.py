"""Dead letters of requests that were refused from a caller's topic. These are stored formats."""

import re

from msgspec import Struct

from pabal.infra.problem_body import ProblemBody

REQUEST_REFUSED = "request_refused"
REFUSAL_HEADER = "pabal.dead.refusal"
"""The header of such a dead letter that holds its `Refusal`, as JSON."""
FIRST_POSITION = "pabal.first-position"
"""The header of a replayed request that says where it first was: `PARTITION:OFFSET:TIMESTAMP`."""

_POSITION = re.compile("([0-9]{1,10}):([0-9]{1,19}):(-?[0-9]{1,19})")


class Refusal(Struct, omit_defaults=True):
    """Why a request was refused, and what its caller and an erasure can find it by."""

    error: ProblemBody
    reference: str | None = None
    idempotency_key: str | None = None
    app_digest: int = 0
    recipient_digests: tuple[int, ...] = ()
    written_at: float = 0
    """The request's first timestamp, in seconds. An erasure applies to those written before it."""

    @property
    def cause(self) -> str:
        return f"{REQUEST_REFUSED}: {self.error.code}"


def first_position(header: str | None) -> tuple[int, int, int] | None:
    """Return the partition, offset and timestamp in a `FIRST_POSITION` header, if it is valid."""
    found = _POSITION.fullmatch(header) if header else None
    return (int(found[1]), int(found[2]), int(found[3])) if found else None
