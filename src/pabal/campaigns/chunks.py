"""The stored format of a campaign's checked rows, in compressed chunks."""

from typing import NamedTuple

import zstandard
from msgspec import Struct, msgpack

from pabal.delivery.intake.requests import Recipient
from pabal.domain.messages import RecipientKind


class RowToSend(Struct, frozen=True, array_like=True, gc=False):
    """A valid row of the file: its number, its recipient and its template variables."""

    row: int
    kind: RecipientKind
    to: str
    variables: dict[str, str] | None

    def recipient(self) -> Recipient:
        return Recipient(**{self.kind: self.to}, variables=self.variables)  # type: ignore[arg-type]


class RowOutcomes(Struct, frozen=True):
    """Which rows of a chunk the dry run found good, bad or duplicated.

    It holds no personal data, so it is kept for the export after the recipients are deleted.
    """

    good: list[int] = []
    bad: dict[int, str] = {}
    merged: dict[int, int] = {}
    """Each duplicate row, with the earlier row that has the same recipient."""


class Chunk(NamedTuple):
    """A run of consecutive rows, packed for the database."""

    last_row: int
    outline: bytes
    entries: bytes | None
    """The packed rows to send, or None once they have been queued and deleted."""


def chunk_of(last_row: int, outline: RowOutcomes, entries: list[RowToSend]) -> Chunk:
    """Pack the outcomes and the valid rows up to `last_row` into a chunk."""
    return Chunk(last_row, _packed(outline), _packed(entries))


def outline_of(chunk: Chunk) -> RowOutcomes:
    return msgpack.decode(zstandard.decompress(chunk.outline), type=RowOutcomes)


def entries_of(chunk: Chunk) -> list[RowToSend]:
    if chunk.entries is None:
        return []
    return msgpack.decode(zstandard.decompress(chunk.entries), type=list[RowToSend])


def _packed(value: object) -> bytes:
    return zstandard.compress(msgpack.encode(value))
