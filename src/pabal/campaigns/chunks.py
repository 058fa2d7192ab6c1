"""The stored format of a campaign's checked rows, in compressed chunks."""

from typing import Any, NamedTuple

import zstandard
from msgspec import Struct, msgpack

from pabal.delivery.intake.requests import Recipient
from pabal.domain.messages import RecipientKind

MAX_CHUNK_BYTES = 2 << 20
"""The most filled-in content in a chunk, which a feeder holds in memory."""


class RowToSend(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """A valid row of a file or an audience: its number, its recipient and its variables."""

    row: int
    kind: RecipientKind
    to: str
    variables: dict[str, Any] | None
    locale: str | None = None
    """Like `time_zone`, set only for a user of an audience, and only if the message needs it."""
    time_zone: str | None = None

    def recipient(self) -> Recipient:
        to: dict[str, Any] = {self.kind: self.to}
        return Recipient(
            **to, variables=self.variables, locale=self.locale, time_zone=self.time_zone
        )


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
