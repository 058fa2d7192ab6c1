"""The send policy: an ordered list of pure checks that decide whether a delivery may go now.

A check reads the facts and the time. It returns a `FinalOutcome` to drop the delivery, a `Wait`
to postpone it, or None to let the next check decide. The first answer wins.

A feature that can stop a send provides a `PolicyRule`: its checks and, if they need something
looked up, a `FactSource`. One line in `pabal.server.stages.SEND_POLICY` registers it.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol, TypeVar

from msgspec import Struct

from pabal.domain import ids
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Delivery, Message

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Wait:
    """A decision to check a delivery again later."""

    until: float
    reason: str | None = None
    """With a reason the delivery shows as `scheduled`, and without one as `retrying`."""
    hold: str | None = None
    """The id of a hold whose end also ends the wait."""


Decision = FinalOutcome | Wait


class AddressState(Enum):
    """Whether a delivery's address still belongs to the user whom its message names."""

    CURRENT = auto()
    CHANGED = auto()
    """The user has another phone number or email address, which the delivery now carries."""
    REMOVED = auto()
    UNKNOWN = auto()
    """The database could not be read."""


class MessageFacts(Struct, gc=False):
    """What the checks know of a message, even before it has been resolved to addresses."""

    message: Message


class DeliveryFacts(MessageFacts, gc=False):
    """What the checks know of one delivery. Fact sources fill it in before the checks run."""

    delivery: Delivery
    checks: Sequence["Check[DeliveryFacts]"] = ()
    """All of the lane's checks, for a source that acts only if no check would stop the send."""
    address_state: AddressState = AddressState.CURRENT
    address_read_at: float = 0.0
    _by_type: dict[type, Any] | None = None

    def get(self, fact_type: type[T]) -> T | None:
        """Return the fact of this type that a feature's source has `put` here, if any."""
        return self._by_type.get(fact_type) if self._by_type else None

    def put(self, fact: object) -> None:
        """Keep a feature's own fact, in place of any earlier one of the same type."""
        if self._by_type is None:
            self._by_type = {}
        self._by_type[type(fact)] = fact


Facts = TypeVar("Facts", bound=MessageFacts)
Check = Callable[[Facts, float], Decision | None]


class FactSource(Protocol):
    """The I/O behind a policy check: it looks something up and notes it in `DeliveryFacts`."""

    def is_stale(self, facts: DeliveryFacts, now: float) -> bool:
        """Return whether this delivery needs a fact that is missing, or too old to send on."""

    async def refresh(self, facts: DeliveryFacts) -> None:
        """Look the fact up. If that fails, note it as unknown, so that its check says to wait."""

    def as_sent(
        self, facts: DeliveryFacts, delivery: Delivery, provider: str, now: float
    ) -> Delivery:
        """Return `delivery` with whatever this feature adds to the provider's copy."""

    async def close(self) -> None: ...


class PolicyRule(NamedTuple):
    """One feature's part of a lane's send policy."""

    checks: Sequence[Check[DeliveryFacts]]
    source: FactSource | None = None
    """Without a source, the checks also run before any look-up, and can spare it."""


def decide(checks: Iterable[Check[Facts]], facts: Facts, now: float) -> Decision | None:
    """Return the first check's objection, or None if the delivery may be sent now."""
    for check in checks:
        if decision := check(facts, now):
            return decision
    return None


def check_expired(facts: MessageFacts, now: float) -> Decision | None:
    return FinalOutcome.TTL_ELAPSED if now >= facts.message.deadline else None


def short_wait(message: Message, now: float) -> Wait:
    """Return a short wait for a message that cannot go now. Older messages wait longer."""
    pause = min(max((now - ids.accepted_at(message.id)) / 4, 0.5), 15)
    return Wait(min(now + pause, message.deadline))
