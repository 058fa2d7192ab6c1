"""Reads the dead-letter topic, where any record or header may be junk."""

import re
from contextlib import suppress

from msgspec import DecodeError
from msgspec.json import Decoder
from msgspec.structs import replace

from pabal.channels.registry import CHANNELS
from pabal.consumer import Record
from pabal.dead_letters.refusals import FIRST_POSITION, REFUSAL_HEADER, REQUEST_REFUSED, Refusal
from pabal.dead_letters.rules import UNREADABLE, DeadLetter, OriginalRecord
from pabal.dead_letters.store import NewDeadLetter
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.ids import is_message_id
from pabal.domain.messages import LANES, Delivery
from pabal.domain.replays import next_generation
from pabal.framework.topics import Topics
from pabal.infra.sql.columns import digest

_ORIGIN = "pabal.dead."
_REPLAYABLE_REASONS = {outcome.reason for outcome in FinalOutcome if outcome.is_replayable}
_LONGEST_CAUSE = 200
_decode = Decoder(Delivery).decode
_decode_refusal = Decoder(Refusal).decode


def parse_dead_letter(record: Record[bytes], prefix: str, now: float) -> NewDeadLetter:
    """Parse a record of the dead-letter topic. What none of our stages wrote is `unreadable`."""
    origin = {
        name.removeprefix(_ORIGIN): (value or b"").decode(errors="replace")
        for name, value in record.headers
        if name.startswith(_ORIGIN)
    }
    own_headers = [header for header in record.headers if not header[0].startswith(_ORIGIN)]
    original = OriginalRecord(record.value, record.key, own_headers)
    dead_letter = _unreadable(record, origin, prefix, now)
    if (caller := Topics(prefix).caller_of(origin.get("topic", ""))) and (
        refusal := _refusal_in(origin)
    ):
        return _refused(dead_letter, replace(original, refusal=refusal), origin, caller)
    # The text of any other cause is dropped: a decoder quotes what it could not read.
    cause = origin.get("cause", "")[:_LONGEST_CAUSE]
    delivery = delivery_in(original) if cause.partition(": ")[0] in _REPLAYABLE_REASONS else None
    if delivery:
        dead_letter = _undelivered(dead_letter, cause, delivery)
    return NewDeadLetter(dead_letter, original, delivery)


def delivery_in(original: OriginalRecord) -> Delivery | None:
    """Return the delivery that a record holds, or None if it holds no valid one."""
    with suppress(DecodeError, UnicodeDecodeError, RecursionError):
        delivery = _decode(original.value or b"")
        if is_message_id(delivery.message.id):
            return delivery
    return None


def _unreadable(
    record: Record[bytes], origin: dict[str, str], prefix: str, now: float
) -> DeadLetter:
    topic = origin.get("topic", "")
    is_ours = re.fullmatch(rf"{re.escape(prefix)}\.([\w.-]{{1,249}})", topic)
    partition, offset = _number(origin.get("partition")), _number(origin.get("offset"))
    if offset is None:  # It was put straight into the dead letters.
        place = digest(record.partition, record.offset, record.timestamp)
    else:
        place = digest(topic, partition, offset, origin.get("timestamp"), record.value)
    stage_and_lane = is_ours[1].split(".")[:2] if is_ours else []
    is_stub = is_ours and "stub" in origin  # It has nothing to replay.
    return DeadLetter(
        id=place,
        died_at=min(record.timestamp / 1000, now) if record.timestamp > 0 else now,
        reason=UNREADABLE,
        cause=f"{UNREADABLE}: too large to copy from {topic}" if is_stub else UNREADABLE,
        topic=topic if is_ours and not is_stub else None,
        partition=partition,
        offset=offset,
        lane=next((lane for lane in LANES if lane in stage_and_lane), None),
    )


def _undelivered(dead_letter: DeadLetter, cause: str, delivery: Delivery) -> DeadLetter:
    message = delivery.message
    reason, *call = cause.split(": ")
    provider = delivery.route if CHANNELS[message.channel].to_devices else delivery.last_provider
    return replace(
        dead_letter,
        id=digest(message.id, delivery.id),
        reason=reason,
        cause=cause.removesuffix(": None"),
        lane=message.lane,
        message_id=message.id,
        channel=message.channel,
        provider=call[0] if call else provider,
        caller=message.caller,
        expires_at=message.expires_at,
        successor=next_generation(delivery).id,
    )


def _refusal_in(origin: dict[str, str]) -> Refusal | None:
    with suppress(DecodeError, RecursionError):
        return _decode_refusal(origin.get(REFUSAL_HEADER.removeprefix(_ORIGIN), ""))
    return None


def _refused(
    dead_letter: DeadLetter, original: OriginalRecord, origin: dict[str, str], caller: str
) -> NewDeadLetter:
    """Describe a refused request. Its replay will name where and when it was first written."""
    assert original.refusal
    position = ":".join(origin.get(name, "") for name in ("partition", "offset", "timestamp"))
    # The last header of a name counts, so one from an earlier replay stays in force.
    headers = [(FIRST_POSITION, position.encode()), *original.headers]
    cause = original.refusal.cause[:_LONGEST_CAUSE]
    dead_letter = replace(
        dead_letter, reason=REQUEST_REFUSED, cause=cause, topic=origin["topic"], caller=caller
    )
    return NewDeadLetter(replace(dead_letter, lane=None), replace(original, headers=headers), None)


def _number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch("[0-9]{1,18}", text) else None
