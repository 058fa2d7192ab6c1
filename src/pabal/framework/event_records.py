"""The records of the events topic.

A few events are written as an `EventBatch` in JSON. Many are written as columns: a version byte
and then compressed MessagePack, which 0.1.1 cannot read and so sends to the dead letters.
"""

from collections.abc import Callable, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple, TypeVar, get_args

import zstandard
from msgspec import Struct, json, msgpack
from msgspec.structs import asdict, astuple

from pabal.domain.event_columns import EncodedColumns, EventColumns, MessageColumns, StepColumns
from pabal.domain.events import (
    AcceptedMessage,
    AcceptedRun,
    BilledCall,
    DeliveryEvent,
    Event,
    EventBatch,
    TokenRetirement,
)
from pabal.domain.masking import masked
from pabal.domain.messages import DeviceKind
from pabal.infra.sql.columns import recipient_digest

Item = TypeVar("Item")

FEWEST_IN_COLUMNS = 16
_COLUMNS_VERSION = b"\x02"
_MAX_RECORD_BYTES = 256 * 1024
_MOST_IN_COLUMNS = 5000
_MAX_EXPANDED_BYTES = 64 << 20
_DEVICE_KINDS = frozenset(get_args(DeviceKind))
_IN_COLUMNS = {AcceptedMessage: "accepted", DeliveryEvent: "steps"}
_NO_EVENTS = EventBatch(v=1)
_encode_json = json.Encoder().encode
_decode_json = json.Decoder(EventBatch).decode


class _ColumnsRecord(Struct, frozen=True, omit_defaults=True):
    accepted: EncodedColumns | None = None
    steps: EncodedColumns | None = None


_decode_columns = msgpack.Decoder(_ColumnsRecord).decode


class EventRecord(NamedTuple):
    """The events of one record, in the form in which they came."""

    batch: EventBatch = _NO_EVENTS
    accepted: MessageColumns | None = None
    steps: StepColumns | None = None

    @property
    def size(self) -> int:
        """The number of accepted messages and delivery events."""
        parts = self.batch.accepted, self.batch.steps, self.accepted or (), self.steps or ()
        return sum(map(len, parts))


def encode_events(events: Sequence[Event]) -> list[bytes]:
    """Return the values of the records that carry these events."""
    runs = [event for event in events if type(event) is AcceptedRun]
    values = []
    if runs:
        events = [event for event in events if type(event) is not AcceptedRun]
        if sum([len(run.ids) for run in runs]) >= FEWEST_IN_COLUMNS:
            values += _encode_columns(_columns_of_runs(runs), "accepted")
        else:
            events += [message for run in runs for message in _messages_of(run)]
    shape: Any
    for shape, name in _IN_COLUMNS.items() if len(events) >= FEWEST_IN_COLUMNS else ():
        alike = [event for event in events if type(event) is shape]
        if len(alike) >= FEWEST_IN_COLUMNS:
            values += _encode_columns(EventColumns.of(shape, alike), name)
            events = [event for event in events if type(event) is not shape]
    # Retirements go first, so that history tends to apply them before it shows a dead token.
    return encode_batches(events, _batch_of) + values


def decode_events(value: bytes) -> EventRecord:
    """Read a record of either version. One that is damaged raises `ValueError`."""
    if not value.startswith(_COLUMNS_VERSION):
        return EventRecord(_decode_json(value))
    try:
        if not 0 <= zstandard.frame_content_size(value[1:]) <= _MAX_EXPANDED_BYTES:
            raise ValueError("the events are too large")
        record = _decode_columns(zstandard.decompress(value[1:]))
    except zstandard.ZstdError as error:
        raise ValueError(f"the events cannot be decompressed: {error}") from None
    return EventRecord(
        accepted=EventColumns.decode(AcceptedMessage, record.accepted) if record.accepted else None,
        steps=EventColumns.decode(DeliveryEvent, record.steps) if record.steps else None,
    )


def encode_batches(items: Sequence[Item], wrap: Callable[[Sequence[Item]], object]) -> list[bytes]:
    """Encode `wrap(items)` as JSON, split into as many values as the record size limit needs."""
    if not items:
        return []
    value = _encode_json(wrap(items))
    if len(value) <= _MAX_RECORD_BYTES or len(items) == 1:
        return [value]
    half = len(items) // 2
    return encode_batches(items[:half], wrap) + encode_batches(items[half:], wrap)


def _encode_columns(events: EventColumns[Any], name: str) -> list[bytes]:
    count = len(events)
    if count <= _MOST_IN_COLUMNS:
        encoded = events.encode()
        packed = msgpack.encode(_ColumnsRecord(**{name: encoded}))
        # Splitting would only repeat what the events share.
        if len(packed) - len(encoded.shared) <= _MAX_RECORD_BYTES or count == 1:
            return [_COLUMNS_VERSION + zstandard.compress(packed, 1)]
    halves = range(count // 2), range(count // 2, count)
    return [value for half in halves for value in _encode_columns(events.at(half), name)]


def _batch_of(events: Sequence[Event]) -> EventBatch:
    return EventBatch(
        v=1,
        accepted=[event for event in events if type(event) is AcceptedMessage],
        steps=[event for event in events if type(event) is DeliveryEvent],
        retirements=[event for event in events if type(event) is TokenRetirement],
        billed_calls=[event for event in events if type(event) is BilledCall],
    )


def _columns_of_runs(runs: Sequence[AcceptedRun]) -> MessageColumns:
    fields = zip(*map(astuple, runs), strict=True)
    by_run = dict(zip(AcceptedRun.__struct_fields__, fields, strict=True))
    ids, recipients = by_run.pop("ids"), by_run.pop("to")
    sizes = list(map(len, ids))
    common = EventColumns(AcceptedMessage, len(runs), {}, by_run)
    columns = {
        name: list(chain.from_iterable(map(repeat, values, sizes)))
        for name, values in common.varying.items()
    }
    columns["id"] = list(chain.from_iterable(ids))
    if _DEVICE_KINDS.isdisjoint(by_run["kind"]):
        columns["to"] = list(chain.from_iterable(recipients))
        return EventColumns(
            AcceptedMessage, sum(sizes), common.shared | {"token_digest": None}, columns
        )
    shown = [_shown(run.kind, to) for run in runs for to in run.to]
    columns["to"], columns["token_digest"] = map(list, zip(*shown, strict=True))
    return EventColumns(AcceptedMessage, sum(sizes), common.shared, columns)


def _messages_of(run: AcceptedRun) -> list[AcceptedMessage]:
    shared = asdict(run)
    ids, shown = shared.pop("ids"), [_shown(run.kind, to) for to in shared.pop("to")]
    return [
        AcceptedMessage(id=key, to=to, token_digest=digest, **shared)
        for key, (to, digest) in zip(ids, shown, strict=True)
    ]


def _shown(kind: str, to: str) -> tuple[str, int | None]:
    """Return a recipient as history may see it, and its digest if it is a device token."""
    return (masked(to), recipient_digest(kind, to)) if kind in _DEVICE_KINDS else (to, None)
