"""The types that describe an API key: its name, scopes and limits."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from pabal.domain.messages import Channel, Lane
from pabal.infra.field_errors import matching

Scope = Literal["send", "users", "read", "admin"]
APP_MANAGER = "manage_apps"
"""The scope of a marketer in the console. No stored key can have it."""
PERSON_PREFIX = "oidc:"
"""Starts the name of a person in the console. A key's name has no colon, so the two never clash."""
KeyName = Annotated[
    str,
    matching(r"^\w[\w.@ -]{0,63}$(?!\n)", "a letter or digit, then up to 63 more or space . _ - @"),
    Meta(description="The caller: up to 64 letters, digits, spaces and . _ - @"),
]
LOWEST_RATE, HIGHEST_RATE = 0.001, 1_000_000
Rate = Annotated[float, Meta(ge=LOWEST_RATE, le=HIGHEST_RATE, description="Messages a second.")]
Budget = Annotated[
    float,
    Meta(ge=0, le=1e15, description="The most that the caller may spend in a calendar month."),
]
Share = Annotated[
    int, Meta(ge=1, le=100, description="The caller's turns for each turn of an ordinary caller.")
]
DEFAULT_GRACE, LONGEST_GRACE = 86_400, 90 * 86_400
Grace = Annotated[int, Meta(ge=0, le=LONGEST_GRACE)]
"""Seconds for which a rotated key still works."""


def is_person(caller: str) -> bool:
    """Return whether a caller is a person who signed in to the console, and so has no key."""
    return caller.startswith(PERSON_PREFIX)


class Limits(Struct, frozen=True, omit_defaults=True):
    """What a key is restricted to. None means no restriction."""

    channels: frozenset[Channel] | None = None
    lanes: frozenset[Lane] | None = None
    rate: Rate | None = None
    apps: frozenset[str] | None = None
    """The apps whose users, devices, consent, templates and push credentials it may touch."""
    all_apps: bool = False
    """Whether it was given every app on purpose. A key from 0.1 has neither this nor `apps`."""
    test: bool = False
    """Whether its messages are simulated, and reach no vendor."""
    only_to: frozenset[str] | None = None
    """The only addresses that it may reach, in their canonical spellings."""
    budget: Budget | None = None
    countries: frozenset[str] | None = None
    """Where its texts may go, as upper-case ISO 3166 codes."""
    share: Share | None = None


class KeyView(Struct):
    """An API key without its secret. A limit that is null does not apply."""

    id: str
    name: str
    scopes: list[str]
    channels: list[Channel] | None
    lanes: list[Lane] | None
    rate: float | None
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None
    apps: Annotated[list[str] | None, Meta(description="Null if it reaches every app.")]
    test: bool
    only_to: list[str] | None
    budget: float | None
    countries: list[str] | None
    share: int | None
