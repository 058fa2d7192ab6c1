"""Sends a file's items to the import route in batches, several at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import msgspec

from pabal.bulk_users.user_files import FileItem

_ITEMS_PER_BATCH = 2500
_BYTES_PER_BATCH = 900_000
"""With one more line of the longest kind, a batch stays within the route's limits."""
_BATCHES_AT_ONCE = 3


class BatchOutcome(NamedTuple):
    imported: int
    bad: list[tuple[int, str]]
    """Row numbers with their reasons, in order."""


class _Names(msgspec.Struct):
    """The parts of an item that another item may also name."""

    user: str = ""
    devices: list[dict[str, Any]] = []


class _Batch:
    def __init__(self) -> None:
        self.rows: list[int] = []
        self.items: list[bytes] = []
        self.bad: list[tuple[int, str]] = []
        self.names: set[str] = set()
        self.size = 0

    def add(self, item: FileItem) -> None:
        if item.json is None:
            self.bad.append((item.row, item.fault))
            return
        try:
            names = _decode_names(item.json)
        except msgspec.ValidationError as error:
            self.bad.append((item.row, str(error)))
        except (msgspec.DecodeError, RecursionError):
            self.bad.append((item.row, "is not one JSON object"))
        else:
            self.names.add(names.user)
            for device in names.devices:
                for field, value in device.items():
                    if value and field not in _NOT_NAMES:
                        self.names.add(str(value))
            self.rows.append(item.row)
            self.items.append(item.json)
            self.size += len(item.json)

    @property
    def is_full(self) -> bool:
        return len(self.rows) + len(self.bad) >= _ITEMS_PER_BATCH or self.size >= _BYTES_PER_BATCH


_decode_names = msgspec.json.Decoder(_Names).decode
_NOT_NAMES = "registered_at", "provider"


def upload(
    items: Iterable[FileItem], options: dict[str, Any], post: Callable[[bytes], Any]
) -> Iterator[BatchOutcome]:
    """Post the items, each batch with these other fields, and yield the outcomes in order.

    Batches that name the same user or device go one after the other, so the later row wins.
    """
    opening = msgspec.json.encode(options | {"items": []}).removesuffix(b"]}")

    def send(batch: _Batch) -> BatchOutcome:
        if not batch.items:
            return BatchOutcome(0, batch.bad)
        answer = post(opening + b",".join(batch.items) + b"]}")
        rejected = [
            (batch.rows[each["index"]], "{field}: {detail}".format_map(each).removeprefix(": "))
            for each in answer["rejected"]
        ]
        return BatchOutcome(answer["imported"], sorted(batch.bad + rejected))

    in_flight: deque[tuple[set[str], Future[BatchOutcome]]] = deque()
    with ThreadPoolExecutor(_BATCHES_AT_ONCE) as threads:
        for batch in _batches(items):
            while len(in_flight) == _BATCHES_AT_ONCE or any(
                not names.isdisjoint(batch.names) for names, _ in in_flight
            ):
                yield in_flight.popleft()[1].result()
            in_flight.append((batch.names, threads.submit(send, batch)))
        for _, outcome in in_flight:
            yield outcome.result()


def _batches(items: Iterable[FileItem]) -> Iterator[_Batch]:
    batch = _Batch()
    for item in items:
        batch.add(item)
        if batch.is_full:
            yield batch
            batch = _Batch()
    yield batch
