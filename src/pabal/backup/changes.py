"""The changes that a restore must not undo, and their file: one JSON object a line."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from pabal.backup.files import BackupError
from pabal.channels.registry import DEVICE_KINDS
from pabal.consent.rules import AdChannel, ConsentLevel, ConsentSubject
from pabal.consent.store import digest_of
from pabal.domain.messages import RecipientKind
from pabal.suppressions.rules import SuppressionReason

MAX_LINE_BYTES = 65_536

_Digest = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
_Time = Annotated[float, Meta(ge=0, le=2**37)]


class _Change(Struct, frozen=True, tag_field="type"):
    recorded_at: _Time
    """Changes are applied in this order. It is 0 where the time was not kept."""


class ConsentChange(_Change, frozen=True, tag="consent"):
    subject: _Digest
    answer: ConsentLevel
    at: _Time
    source: str
    recorded_by: str | None
    whose: ConsentSubject | None
    """For the feed. None if only the digest is known."""


class InheritedRefusal(_Change, frozen=True, tag="inherited_refusal"):
    subject: _Digest
    at: _Time


class Erasure(_Change, frozen=True, tag="erasure"):
    """A user id or an address was erased. It is known only by digests."""

    recipient: _Digest
    app: _Digest
    keep_until: _Time


class LostAddress(_Change, frozen=True, tag="lost_address"):
    """A user lost a device, a phone number or an email address. Both are known only by digests."""

    address_digest: _Digest
    user_digest: _Digest
    keep_until: _Time


class Suppression(_Change, frozen=True, tag="suppression"):
    id: str
    address_digest: _Digest
    app: str | None
    email: str | None
    reason: SuppressionReason
    code: str | None
    source: str


class KeyEnd(_Change, frozen=True, tag="key_end"):
    """An API key was revoked, or was rotated and so expires."""

    id: str
    revoked_at: _Time | None
    expires_at: _Time | None


class Cancellation(_Change, frozen=True, tag="cancellation"):
    message_id: str
    keep_until: _Time
    cancelled_by: str | None
    in_force_until: _Time | None


Change = (
    ConsentChange | InheritedRefusal | Erasure | LostAddress | Suppression | KeyEnd | Cancellation
)


class _FeedItem(Struct):
    """An item of `GET /v1/consents/feed`."""

    app: str | None
    channel: AdChannel | None
    to: Annotated[dict[RecipientKind, str], Meta(min_length=1, max_length=1)] | None
    ads: bool
    night: bool
    at: Annotated[datetime, Meta(tz=True)]
    source: str
    recorded_by: str | None
    recorded_at: Annotated[datetime, Meta(tz=True)]


_decode_change = msgspec.json.Decoder(Change).decode


def encode_lines(changes: Iterable[Change]) -> bytes:
    return msgspec.json.Encoder().encode_lines(changes)


def read_files(paths: Iterable[Path]) -> tuple[list[Change], int]:
    """Return the changes in these files, and how many feed items name no recipient in full.

    A line is a change, or an item of the consent feed. Raises `BackupError` at any other.
    """
    lines = [change for path in paths for change in _read_file(path)]
    changes = [change for change in lines if change]
    return changes, len(lines) - len(changes)


def _read_file(path: Path) -> Iterator[Change | None]:
    with path.open("rb") as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES + 1), b""), 1):
            if len(line) > MAX_LINE_BYTES:
                raise BackupError(f"{path}, line {number}: is over {MAX_LINE_BYTES:,} bytes")
            try:
                if line.strip():
                    yield _parse(line)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                raise BackupError(f"{path}, line {number}: {error}") from None


def _parse(line: bytes) -> Change | None:
    if "type" in msgspec.json.decode(line, type=dict):
        change: Change = _decode_change(line)
        return change
    item = msgspec.json.decode(line, type=_FeedItem)
    if not (item.app and item.channel and item.to) or item.to.keys() & DEVICE_KINDS:
        return None  # The feed masks device tokens.
    [(kind, to)] = item.to.items()
    whose = ConsentSubject(item.app, item.channel, kind, to)
    answer = ConsentLevel.of(item.ads, item.night)
    said = answer, item.at.timestamp(), item.source, item.recorded_by
    return ConsentChange(item.recorded_at.timestamp(), digest_of(whose), *said, whose)
