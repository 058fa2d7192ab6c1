"""Reads a record of a request topic, and remembers which records have been handled."""

import time
from collections.abc import Sequence

from msgspec import Struct

from pabal.consumer import Record
from pabal.dead_letters.refusals import FIRST_POSITION, first_position
from pabal.delivery.dedup import DedupMarkers
from pabal.infra.state.interface import SharedState
from pabal.ingest.rules import (
    ACCEPTED,
    REFUSED,
    REFUSED_AT_USED_POSITION,
    RecordIdentity,
    marker_lifetime,
)


class RequestRecord(Struct):
    """A record of a caller's topic. A replayed dead letter has its first identity and time."""

    record: Record[bytes]
    headers: dict[str, str]
    """With lower-case names, and decoded as those of an HTTP request are."""
    timestamp: int
    identity: RecordIdentity
    is_replay: bool
    owns_position: bool = True

    @classmethod
    def of(cls, record: Record[bytes]) -> "RequestRecord":
        headers = {
            name.lower(): value.decode("latin-1")
            for name, value in record.headers
            if value is not None
        }
        first = first_position(headers.get(FIRST_POSITION))
        partition, offset, timestamp = first or (record.partition, record.offset, record.timestamp)
        content = f"{headers.get('idempotency-key')!r} ".encode() + (record.value or b"")
        identity = RecordIdentity.of(record.topic, partition, offset, timestamp, content)
        return cls(record, headers, timestamp, identity, is_replay=first is not None)


class HandledRecords:
    """The markers of handled records.

    While the shared state is unavailable every record counts as new, so that login codes still go
    out. Other lanes then wait in the send stage, for its dedup markers.
    """

    def __init__(self, state: SharedState, retention: int) -> None:
        self._markers = DedupMarkers(state, "realtime")
        self._lifetime = marker_lifetime(retention)

    async def unhandled(self, records: Sequence[Record[bytes]]) -> list[RequestRecord]:
        """Return the records that are new, or are replays of refused ones, in order."""
        parsed = [RequestRecord.of(record) for record in records]
        codes = await self._markers.read_many([key for each in parsed for key in _keys(each)])
        new = []
        for each, code, position_code in zip(parsed, codes[::2], codes[1::2], strict=True):
            if not code or (code != ACCEPTED and each.is_replay):
                # A refused record may have been accepted before a crash, so it keeps its ids.
                each.owns_position = code == REFUSED if code else not position_code
                new.append(each)
        return new

    async def add(
        self, accepted: Sequence[RequestRecord], refused: Sequence[RequestRecord]
    ) -> None:
        """Remember records whose messages or dead letters are in the log.

        A record's two markers share a bucket, so either both are stored or neither is.
        """
        keep_until = time.time() + self._lifetime
        coded = [(each, ACCEPTED) for each in accepted]
        coded += [
            (each, REFUSED if each.owns_position else REFUSED_AT_USED_POSITION) for each in refused
        ]
        await self._markers.write_many(
            [(*key, code, keep_until) for each, code in coded for key in _keys(each)]
        )


def _keys(record: RequestRecord) -> tuple[tuple[str, int], tuple[str, int]]:
    identity, bucket = record.identity, record.identity.bucket
    return (bucket, identity.record_id), (bucket, identity.position_id)
