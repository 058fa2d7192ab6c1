"""What recipients have said about advertisements, and which answer applies. No I/O."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from pabal.channels.registry import CHANNELS
from pabal.domain.messages import Channel, RecipientKind

AdChannel = Literal["push", "sms", "email", "inbox"]
AD_CHANNELS: tuple[AdChannel, ...] = get_args(AdChannel)

INHERITED = "inherited"
"""The `source` shown for a refusal that an address keeps from a user who had it."""


class ConsentLevel(IntEnum):
    """An answer about advertisements. The values are stored; the greater is stricter and wins."""

    ANY_TIME = 0
    BY_DAY = 1
    REFUSED = 2

    @classmethod
    def of(cls, ads: bool, night: bool) -> "ConsentLevel":
        return cls.REFUSED if not ads else cls.ANY_TIME if night else cls.BY_DAY


class ConsentStatement(NamedTuple):
    """One thing that a recipient said, on one channel."""

    answer: ConsentLevel
    at: float
    source: str

    @property
    def ads(self) -> bool:
        return self.answer is not ConsentLevel.REFUSED

    @property
    def night(self) -> bool:
        return self.answer is ConsentLevel.ANY_TIME


class ConsentSubject(NamedTuple):
    """Whose consent it is, and for which channel."""

    app: str
    channel: AdChannel
    kind: RecipientKind
    to: str

    @classmethod
    def of_address(cls, app: str, address: str) -> "ConsentSubject":
        """Returns the subject for a phone number or an email address."""
        if "@" in address:
            return cls(app, "email", "email", address)
        return cls(app, "sms", "phone", address)


class Addressee(Struct, frozen=True, gc=False):
    """A delivery's recipient as its message names them, and the address that this led to."""

    app: str
    channel: Channel
    kind: RecipientKind
    to: str
    address: str


class Person(Struct, frozen=True, gc=False):
    """What is known of an addressee."""

    name: str
    """Their user id if they have one, and otherwise their address."""
    answer: ConsentLevel | None
    time_zone: str | None


class AdEligibility(Struct, frozen=True, gc=False):
    """All that the decision to send an advertisement needs to know of its recipient."""

    answer: ConsentLevel | None
    time_zone: str
    person: str = ""
    under_cap: bool | None = True
    """None if there is a daily cap, and the message has not been counted."""
    counted_in: str | None = None
    """The person and day against whose cap the message has been counted."""


def spelling_of(channel: Channel, address: str) -> str:
    """Normalise an address for consent. Email is lower-cased: nearly all mailboxes ignore case."""
    return CHANNELS[channel].comparable(address)


def combined(
    own: Iterable[ConsentStatement | None],
    sharers: Iterable[ConsentStatement | None],
    inherited_refusal_at: float | None = None,
) -> ConsentLevel | None:
    """Returns the strictest of a user's and their address's answers, or None if there is none.

    Others who have the same address can refuse for it, but cannot agree in this user's name.
    A refusal that the address inherited from an earlier user gives way only to a later answer.
    """
    for said in sharers:
        if said and said.answer is ConsentLevel.REFUSED:
            return ConsentLevel.REFUSED
    answers = [*filter(None, own)]
    if inherited_refusal_at is not None and all(s.at <= inherited_refusal_at for s in answers):
        return ConsentLevel.REFUSED
    return max(answers).answer if answers else None


def belongs_in_feed(before: ConsentStatement | None, after: ConsentStatement) -> bool:
    """Say whether an answer that takes force is added to the consent feed.

    A renewed consent is. A repeated refusal is not: vendors report the same one many times.
    """
    return not (before and before.answer is after.answer is ConsentLevel.REFUSED)
