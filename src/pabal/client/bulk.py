"""Cuts any number of recipients into batches that the API takes. No I/O."""

import re
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from hashlib import sha256
from itertools import groupby
from typing import Any, NamedTuple, Unpack

from pabal.client.calls import END, Api, Plan, Pull, checked_key, encode
from pabal.client.errors import BulkStopped, InvalidRequest, PabalError
from pabal.client.requests import Channel, ConsentRecord, Lane, MessageRequest, Options, Recipients
from pabal.client.results import Imported

MAX_RECIPIENTS = 1000
MAX_BYTES = 8 * 1024 * 1024
_PLACE = re.compile(r"messages\[(\d+)\](?:\.to\[(\d+)\])?")
_WHOLE_REQUEST = re.compile(r"messages\[\d+\]\.to")


def send_to_all(
    api: Api,
    channel: Channel,
    to: Recipients,
    *,
    lane: Lane,
    idempotency_key: str | None = None,
    **options: Unpack[Options],
) -> Plan[list[str]]:
    """Send one message to each recipient, in batches, as `send_many` does. Return the ids."""
    request: Any = {"channel": channel, "lane": lane, "to": to, **options}
    return (yield from send_many(api, [request], idempotency_key=idempotency_key))


def send_many(
    api: Api,
    requests: Iterable[MessageRequest] | AsyncIterable[MessageRequest],
    *,
    idempotency_key: str | None = None,
) -> Plan[list[str]]:
    """Send requests in batches, one after another, and return one id per recipient, in order.

    It reads one batch ahead at most. Any error, one of the iterable's too, ends it with
    `BulkStopped`. With an `idempotency_key` the same call can be made again for 24 hours, after
    an error, a cancellation or a crash: what was accepted keeps its ids and is not sent again.
    """
    bulk = _Bulk(api, checked_key(idempotency_key))
    try:
        remaining = iterator_of(requests, "requests")
        while (request := (yield from _next(remaining))) is not END:
            yield from bulk.add(request)
        yield from bulk.flush()
    except Exception as error:
        cause = str(error) if isinstance(error, PabalError) else repr(error)
        raise BulkStopped(bulk.ids, bulk.doubtful, bulk.culprit, cause) from error
    return bulk.ids


def import_consents(
    api: Api, records: Iterable[ConsentRecord] | AsyncIterable[ConsentRecord]
) -> Plan[Imported]:
    """Record any number of consents, in batches. An older one never overrides a newer.

    After an error the earlier batches stay in force, and the whole call can be made again.
    """
    remaining, received, applied = iterator_of(records, "records"), 0, 0
    while items := (yield from next_batch(remaining)):
        try:
            answer = yield from api.call("POST", "/v1/consents/import", {"items": items})
        except PabalError as error:
            error.add_note(f"items[0] is record {received:,}; all before it were imported")
            raise
        received, applied = received + len(items), applied + answer["applied"]
    return Imported(received, applied)


class _BatchEntry(NamedTuple):
    opening: bytes
    """The JSON of its request, up to the first recipient."""
    recipient: bytes


class _Bulk:
    """The state of one bulk send: the batch being filled, and the ids accepted so far."""

    def __init__(self, api: Api, key: str | None) -> None:
        self.ids: list[str] = []
        self.doubtful = 0
        self.culprit: int | None = None
        self._api = api
        self._key = key and sha256(key.encode()).hexdigest()[:32]
        self._batch: list[_BatchEntry] = []
        self._size = len(_body([]))

    def add(self, request: Mapping[str, Any]) -> Plan[None]:
        fields = dict(request)
        recipients = iterator_of(fields.pop("to"), "to")
        if not fields.get("lane"):  # The API would take a lone recipient for realtime.
            raise ValueError("every request of a bulk send needs a lane")
        opening = encode(fields)[:-1] + b',"to":['
        while (recipient := (yield from _next(recipients))) is not END:
            entry = _BatchEntry(opening, encode(recipient))
            if self._size + self._cost(entry) > MAX_BYTES:
                yield from self.flush()
            self._size += self._cost(entry)
            self._batch.append(entry)
            if len(self._batch) == MAX_RECIPIENTS:
                yield from self.flush()

    def flush(self) -> Plan[None]:
        batch, self._batch, self._size = self._batch, [], len(_body([]))
        if batch:
            yield from self._send(batch)

    def _cost(self, entry: _BatchEntry) -> int:
        continues = self._batch and self._batch[-1].opening == entry.opening
        return len(entry.recipient) + 1 + (0 if continues else len(entry.opening) + 2)

    def _send(self, batch: list[_BatchEntry]) -> Plan[None]:
        # Keyed by its start alone, so a repeat that is cut elsewhere is refused, not sent again.
        key = self._key and f"{self._key}:{len(self.ids)}"
        try:
            self.ids += yield from self._api.submit("/v1/messages/batch", _body(batch), key)
        except PabalError as error:
            if error.in_doubt or len(batch) == 1 or not _is_too_large(error):
                self.doubtful = len(batch) * error.in_doubt
                place = _place(batch, error)
                self.culprit = None if place is None else len(self.ids) + place
                raise
        else:
            return
        yield from self._send(batch[: len(batch) // 2])
        yield from self._send(batch[len(batch) // 2 :])


def _requests(batch: list[_BatchEntry]) -> list[tuple[bytes, list[bytes]]]:
    groups = groupby(batch, key=lambda entry: entry.opening)
    return [(opening, [entry.recipient for entry in entries]) for opening, entries in groups]


def _body(batch: list[_BatchEntry]) -> bytes:
    requests = (opening + b",".join(to) + b"]}" for opening, to in _requests(batch))
    return b'{"messages":[' + b",".join(requests) + b"]}"


def _is_too_large(error: PabalError) -> bool:
    """Return whether the batch was refused for its size, as rendered or at a proxy."""
    if not isinstance(error, InvalidRequest):
        return False
    as_a_whole = _WHOLE_REQUEST.fullmatch(error.field or "")
    return error.status == 413 or (error.code == "payload_too_large" and bool(as_a_whole))


def _place(batch: list[_BatchEntry], error: PabalError) -> int | None:
    """Return the index in the batch of the recipient that the error names, if it names one."""
    match = _PLACE.match(getattr(error, "field", None) or "")
    if match is None:
        return None
    return sum(len(to) for _, to in _requests(batch)[: int(match[1])]) + int(match[2] or 0)


def iterator_of(
    items: Iterable[Any] | AsyncIterable[Any], name: str
) -> Iterator[Any] | AsyncIterator[Any]:
    if isinstance(items, str | Mapping):
        raise ValueError(f"{name} must be a list or another iterable of dicts")
    return iter(items) if isinstance(items, Iterable) else aiter(items)


def next_batch(items: Iterator[Any] | AsyncIterator[Any]) -> Plan[list[Any]]:
    batch: list[Any] = []
    while len(batch) < MAX_RECIPIENTS and (item := (yield from _next(items))) is not END:
        batch.append(item)
    return batch


def _next(items: Iterator[Any] | AsyncIterator[Any]) -> Plan[Any]:
    return next(items, END) if isinstance(items, Iterator) else (yield Pull(items))
