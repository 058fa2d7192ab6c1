"""What an inbox entry is, and the ways to list and change entries. No I/O."""

import re
from datetime import datetime
from typing import Annotated, Literal, NamedTuple, Self

from msgspec import Meta, Struct

from pabal.domain.messages import InvalidField

InboxFilter = Literal["active", "unread", "archived"]
"""Which entries to list. `active` is all that are not archived."""
InboxAction = Literal["read", "unread", "archive", "unarchive"]

_CURSOR = re.compile("([0-9]{1,15})-([0-9a-f]{32})")


class InboxContent(Struct, frozen=True, omit_defaults=True):
    """The part of a message's content that an entry keeps. This is a stored format."""

    title: str | None = None
    body: str | None = None
    image: str | None = None
    link: str | None = None
    data: dict[str, str] | None = None


class InboxEntry(Struct, frozen=True):
    """One message in a user's inbox."""

    id: Annotated[str, Meta(description="The message's id.")]
    title: str | None
    body: str | None
    image: str | None
    link: str | None
    data: dict[str, str]
    category: str | None
    created_at: datetime
    read: bool
    read_at: datetime | None
    archived: bool


class InboxPage(Struct, frozen=True):
    """Entries, newest first."""

    items: list[InboxEntry]
    unread: Annotated[int, Meta(description="In the whole inbox, archived entries aside.")]
    next: Annotated[str | None, Meta(description="The next page's cursor. Null on the last.")]


class InboxCursor(NamedTuple):
    """The last entry of a page. New entries do not shift the pages that follow it."""

    created_ms: int
    id: str

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (found := _CURSOR.fullmatch(text)):
            raise InvalidField("cursor", "is not the `next` of an earlier page")
        return cls(int(found[1]), found[2])

    def __str__(self) -> str:
        return f"{self.created_ms}-{self.id}"
