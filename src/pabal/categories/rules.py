"""What a category is, and when a preference or a recipient limit stops a message. No I/O."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated

from msgspec import Meta, Struct

from pabal.domain.messages import Channel, Message

MAX_CATEGORIES = 200
"""In one app."""
MAX_COUNT = 1000
LONGEST_WINDOW = 31 * 86_400
LONGEST_DIGEST_WINDOW = 7 * 86_400
_REMEMBERED_PAST_THE_WINDOW = 100

Choices = dict[str, dict[Channel, bool]]
"""A user's preferences: by category, whether they want each channel. One left out is on."""


class RecipientLimit(Struct, frozen=True, forbid_unknown_fields=True):
    """At most `count` messages to one recipient in any `per` seconds."""

    count: Annotated[int, Meta(ge=1, le=MAX_COUNT)]
    per: Annotated[int, Meta(ge=1, le=LONGEST_WINDOW)]


class DigestWindow(Struct, frozen=True, forbid_unknown_fields=True):
    """The messages that one user gets within `window` seconds of the first become one."""

    window: Annotated[int, Meta(ge=1, le=LONGEST_DIGEST_WINDOW)]


class CategoryDefinition(Struct, frozen=True):
    """A kind of message in one app, such as login codes or review requests."""

    app: str
    name: str
    optional: Annotated[bool, Meta(description="Whether users may turn it off.")] = False
    limit: RecipientLimit | None = None
    digest: DigestWindow | None = None


class CountedMessage(Struct, frozen=True, array_like=True, gc=False):
    """A message that has been counted against a recipient's limit. This is a stored format."""

    id: str
    at: float
    expires_at: float


Tally = list[CountedMessage]
"""The messages lately counted for one user or address in one category, oldest first."""


def is_turned_off(message: Message, choices: Choices) -> bool:
    """Return whether a user refuses the message's channel, or one that it fell back from."""
    by_channel = choices.get(message.category or "", {})
    channels = message.channel, *message.earlier_channels
    return not all(by_channel.get(channel, True) for channel in channels)


def in_force(choices: Choices, categories: Mapping[str, CategoryDefinition]) -> Choices:
    """Return the choices about categories that exist and are optional. The rest have no effect."""
    return {
        name: by_channel
        for name, by_channel in choices.items()
        if name in categories and categories[name].optional
    }


def has_room(tallies: Iterable[Tally], message: CountedMessage, limit: RecipientLimit) -> bool:
    """Return whether each tally has either counted the message already, or has room for it."""
    since = message.at - limit.per
    return all(
        _holds(tally, message) or sum(each.at > since for each in tally) < limit.count
        for tally in tallies
    )


def add_to(tallies: Iterable[Tally], message: CountedMessage, limit: RecipientLimit) -> None:
    """Count the message in each tally that lacks it, and drop what is no longer needed.

    A message that has left the window stays until it expires, so that a late retry is recognised.
    """
    since = message.at - limit.per
    for tally in tallies:
        if not _holds(tally, message):
            past = [each for each in tally if each.at <= since and each.expires_at > message.at]
            recent = [each for each in tally if each.at > since]
            tally[:] = [*past[-_REMEMBERED_PAST_THE_WINDOW:], *recent, message]


def needed_until(tally: Sequence[CountedMessage], limit: RecipientLimit) -> float:
    """Return the time after which a tally can affect no decision."""
    return max((max(each.at + limit.per, each.expires_at) for each in tally), default=0.0)


def _holds(tally: Tally, message: CountedMessage) -> bool:
    return any(each.id == message.id for each in tally)
