"""What a search of history asks for."""

from typing import NamedTuple

from msgspec import Struct

from pabal.domain.events import Status


class MessageSearch(Struct, frozen=True, kw_only=True):
    """The conditions of a search, all of which must hold. Addresses are in canonical spelling."""

    user: str | None = None
    app: str | None = None
    phone: str | None = None
    email: str | None = None
    """In any letter case."""
    reference: str | None = None
    status: Status | None = None
    campaign: str | None = None
    caller: str | None = None
    since: float | None = None
    until: float | None = None
    """Accepted at or after `since`, and before this."""
    apps: frozenset[str] | None = None
    """The only apps to search in, for a key that is limited to them."""
    through_profiles: bool = False
    """`phone` and `email` also find the messages to users that went to that address."""

    def addresses(self) -> dict[str, str]:
        """Return the phone number and email address asked for, by their kind of recipient."""
        given = {"phone": self.phone, "email": self.email}
        return {kind: address for kind, address in given.items() if address is not None}


class IdRange(NamedTuple):
    """The message ids from `start` up to, but not including, `end`."""

    start: str
    end: str

    def includes(self, message_id: str) -> bool:
        return self.start <= message_id < self.end
