"""A checked file as it is stored, some rows at a time. These are stored formats."""

import zstandard
from msgspec import Struct, msgpack

from pabal.campaigns.store import Chunk
from pabal.delivery.intake.requests import Recipient
from pabal.domain.messages import RecipientKind


class Entry(Struct, frozen=True, array_like=True, gc=False):
    """A row to send."""

    row: int
    kind: RecipientKind
    to: str
    variables: dict[str, str] | None

    def recipient(self) -> Recipient:
        return Recipient(**{self.kind: self.to}, variables=self.variables)  # type: ignore[arg-type]


class Outline(Struct, frozen=True):
    """What became of each row in the check. It names nobody, and so outlasts the entries."""

    good: list[int] = []
    bad: dict[int, str] = {}
    merged: dict[int, int] = {}
    """With the earlier row that has the same recipient."""


def chunk_of(last_row: int, outline: Outline, entries: list[Entry]) -> Chunk:
    return Chunk(last_row, _packed(outline), _packed(entries))


def outline_of(chunk: Chunk) -> Outline:
    return msgpack.decode(zstandard.decompress(chunk.outline), type=Outline)


def entries_of(chunk: Chunk) -> list[Entry]:
    if chunk.entries is None:
        return []
    return msgpack.decode(zstandard.decompress(chunk.entries), type=list[Entry])


def _packed(value: object) -> bytes:
    return zstandard.compress(msgpack.encode(value))
