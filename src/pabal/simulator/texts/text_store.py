"""The texts that a simulated vendor has accepted, indexed for its searches and polls."""

from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence
from operator import attrgetter
from typing import Any

from msgspec import Struct

from pabal.simulator.record import Content

_CREATED = attrgetter("created_at")
_UPDATED = attrgetter("updated_at")


class Text(Struct, eq=False, gc=False):
    """A message to one recipient, as the vendor holds it."""

    token: str
    content: Content
    body: str
    created_at: float
    refusal: str | None = None
    vendor_fields: dict[str, Any] = {}
    """What the vendor says of it whenever asked, by the vendor's names."""
    keys: tuple[Hashable, ...] = ()
    """What it can be looked up by."""
    updated_at: float = 0.0
    """When it left the vendor's queue; 0 until then."""


class TextStore:
    """Holds the latest `keep` texts, by time and by key. Every list is oldest first."""

    def __init__(self, keep: int) -> None:
        self.texts: list[Text] = []
        self.longest_wait = 0.0
        """From any text's creation to its update."""
        self._settled: list[Text] = []
        self._by_key: dict[Hashable, list[Text]] = {}
        self._keep = keep

    def add(self, text: Text) -> None:
        if len(self.texts) >= self._keep:
            self._forget(self._keep // 10 + 1)
        self.texts.append(text)
        for key in text.keys:
            self._by_key.setdefault(key, []).append(text)

    def note_update(self, text: Text) -> None:
        self.longest_wait = max(self.longest_wait, text.updated_at - text.created_at)
        if text.content.result is not None:
            self._settled.append(text)

    def find(self, key: Hashable) -> list[Text]:
        return self._by_key.get(key, [])

    def settled(self, since: float, before: float) -> list[Text]:
        """Return the texts whose result arrived in this period, in that order."""
        texts = self._settled
        start, end = (bisect_left(texts, at, key=_UPDATED) for at in (since, before))
        return texts[start:end]

    def _forget(self, oldest: int) -> None:
        gone = set(self.texts[:oldest])
        cutoff = self.texts[oldest - 1].created_at
        del self.texts[:oldest]
        self._settled = [
            text for text in self._settled if text.created_at >= cutoff and text not in gone
        ]
        for key in {key for text in gone for key in text.keys}:
            self._by_key[key] = [text for text in self._by_key[key] if text not in gone]
            if not self._by_key[key]:
                del self._by_key[key]


def created(texts: Sequence[Text], since: float, before: float) -> Sequence[Text]:
    start, end = (bisect_left(texts, at, key=_CREATED) for at in (since, before))
    return texts[start:end]


def newest_first(
    texts: Sequence[Text], since: float, before: float, from_id: str | None
) -> Iterator[Text]:
    """Return the texts created in this period, newest first, starting at `from_id`.

    The ids must sort by age.
    """
    start, end = (bisect_left(texts, at, key=_CREATED) for at in (since, before))
    if from_id:
        end = min(end, bisect_left(texts, f"{from_id}~", key=attrgetter("content.id")))
    return (texts[index] for index in range(end - 1, start - 1, -1))
