"""Reads a request's idempotency key from its HTTP or Kafka headers."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta

from pabal.infra.request_fields import Parameter, Parameters, parameter

LONGEST_KEY_LIFETIME = 86_400
_KEY, _LIFETIME = "Idempotency-Key", "Idempotency-Key-Lifetime"
KeyLifetime = Annotated[int, Meta(ge=60, le=LONGEST_KEY_LIFETIME)]
IDEMPOTENCY_HEADERS: Parameters = {
    _KEY: "A repeat gives the same ids and one send.",
    _LIFETIME: Parameter(
        KeyLifetime, "Seconds to remember the key: 60 to 86,400, which is the default."
    ),
}


def idempotency_of(headers: Mapping[str, str]) -> tuple[str | None, int]:
    """Return the key, if any, and its lifetime in seconds. Raises `InvalidField`."""
    if (key := headers.get("idempotency-key")) is None:
        return None, LONGEST_KEY_LIFETIME
    key = parameter(key, _KEY)
    if (lifetime := headers.get("idempotency-key-lifetime")) is None:
        return key, LONGEST_KEY_LIFETIME
    return key, parameter(lifetime, _LIFETIME, KeyLifetime)
