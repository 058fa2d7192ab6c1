"""Solapi's rate limits, which count calls rather than messages. No I/O."""

import re

from pabal.domain.outcomes import Outcome
from pabal.infra.rate_limits import CallLimit
from pabal.providers.http import Response
from pabal.providers.solapi.settings import SolapiSettings

SEND = "send"
LIST = "list"

_WINDOW = 5.0
_REALTIME_SHARE = 0.6
_SECONDS = re.compile(rb"[0-9]{1,9}(\.[0-9]+)?")


def call_limits(settings: SolapiSettings) -> dict[str, CallLimit]:
    """Return the account's limits on send calls and on list calls, each per five seconds."""
    return {
        SEND: CallLimit(settings.send_calls, _WINDOW, _REALTIME_SHARE),
        LIST: CallLimit(settings.list_calls, _WINDOW),
    }


def retry_after(answer: Response | Outcome) -> float | None:
    """Return the seconds in a 429's `x-retry-after` header, or None.

    Other responses carry the header too, but it does not ask for a wait there.
    """
    if isinstance(answer, Outcome) or answer.status != 429:
        return None
    match = _SECONDS.fullmatch(answer.header(b"x-retry-after"))
    return float(match[0]) if match else None
