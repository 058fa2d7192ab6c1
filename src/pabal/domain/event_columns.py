"""Many events of one type, held as columns, so that what they share is stored and handled once."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import compress, repeat
from operator import itemgetter
from typing import Annotated, Any, Generic, TypeVar

from msgspec import Meta, Raw, Struct, convert, json
from msgspec.structs import FieldInfo, astuple, fields

from pabal.domain import column_encoding as encoding
from pabal.domain.column_encoding import ByteRows
from pabal.domain.events import AcceptedMessage, DeliveryEvent

E = TypeVar("E", AcceptedMessage, DeliveryEvent)

MOST_ENCODED = 1_000_000
_ID_FIELDS: dict[type, str] = {AcceptedMessage: "id", DeliveryEvent: "message_id"}
_NUMBER_FIELDS = {
    **dict.fromkeys(["at", "expires_at", "send_at"], "d"),
    **dict.fromkeys(
        ["delivery_id", "duration_ms", "waited_ms", "token_digest", "address_digest"], "q"
    ),
}
_decode_shared = json.Decoder(dict[str, Raw]).decode


class EncodedColumns(Struct, frozen=True, array_like=True):
    """The stored form of `EventColumns`.

    Fields go by name. A reader ignores an unknown one, and gives a missing one its default.
    """

    count: Annotated[int, Meta(ge=1, le=MOST_ENCODED)]
    ids: ByteRows
    shared: bytes
    """A JSON object."""
    numbers: dict[str, ByteRows]
    others: dict[str, list[ByteRows]]


class EventColumns(Generic[E]):
    """An immutable sequence of events. A field has one value for all of them, or a list."""

    __slots__ = ("_count", "shape", "shared", "varying")

    def __init__(
        self,
        shape: type[E],
        count: int,
        shared: Mapping[str, Any],
        columns: Mapping[str, Sequence[Any]],
    ) -> None:
        self.shape: type[E] = shape
        self._count = count
        self.shared = dict(shared)
        self.varying: dict[str, Sequence[Any]] = {}
        for name, column in columns.items():
            if count and column[0] == column[-1] and _all_same(name, column):
                self.shared[name] = column[0]
            else:
                self.varying[name] = column

    @classmethod
    def of(cls, shape: type[E], events: Collection[E]) -> "EventColumns[E]":
        names = shape.__struct_fields__
        columns = zip(*map(astuple, events), strict=True) if events else repeat(())
        return cls(shape, len(events), {}, dict(zip(names, columns, strict=False)))

    @classmethod
    def joined(cls, shape: type[E], parts: Iterable["EventColumns[E]"]) -> "EventColumns[E]":
        filled = [part for part in parts if part]
        if len(filled) <= 1:
            return filled[0] if filled else cls.of(shape, ())
        shared = filled[0].shared
        for part in filled[1:]:
            theirs = part.shared
            shared = {
                name: value
                for name, value in shared.items()
                if name in theirs
                and theirs[name] == value
                and _all_same(name, (value, theirs[name]))
            }
        columns: dict[str, list[Any]] = {n: [] for n in shape.__struct_fields__ if n not in shared}
        for name, column in columns.items():
            for part in filled:
                column += part[name]
        return cls(shape, sum(map(len, filled)), shared, columns)

    def extended(self, events: Collection[E]) -> "EventColumns[E]":
        return self.joined(self.shape, [self, self.of(self.shape, events)]) if events else self

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, name: str) -> Sequence[Any]:
        """Return a field's value for each event."""
        return self.varying[name] if name in self.varying else [self.shared[name]] * self._count

    @property
    def ids(self) -> Sequence[str]:
        """The id of each event's message."""
        return self[_ID_FIELDS[self.shape]]

    def distinct(self, name: str) -> set[Any]:
        return set(self.varying[name]) if name in self.varying else {self.shared[name]}

    def events(self) -> list[E]:
        if not self:
            return []
        rows = list(zip(*map(self.__getitem__, self.shape.__struct_fields__), strict=True))
        events: list[E] = convert(rows, _list_of(self.shape))
        return events

    def at(self, places: Sequence[int]) -> "EventColumns[E]":
        """Return the events at these places, which are in ascending order."""
        if len(places) == self._count:
            return self
        if not places:
            return self.of(self.shape, ())
        is_run = places[-1] - places[0] + 1 == len(places)
        pick = itemgetter(slice(places[0], places[-1] + 1)) if is_run else itemgetter(*places)
        columns = {name: pick(column) for name, column in self.varying.items()}
        return EventColumns(self.shape, len(places), self.shared, columns)

    def where(self, wanted: Iterable[object]) -> "EventColumns[E]":
        """Return the events for which the value at the same place in `wanted` is true."""
        return self.at(list(compress(range(self._count), wanted)))

    def matching(self, name: str, test: Callable[[Any], object]) -> "EventColumns[E]":
        """Return the events whose value of a field passes the test."""
        if name in self.shared:
            return self if test(self.shared[name]) else self.at(())
        return self.where(map(test, self.varying[name]))

    def of_messages(self, message_ids: Collection[str]) -> "EventColumns[E]":
        return self.where(map(message_ids.__contains__, self.ids) if message_ids else ())

    def without(self, message_ids: Collection[str]) -> "EventColumns[E]":
        return self.where([key not in message_ids for key in self.ids]) if message_ids else self

    def with_column(self, name: str, values: Sequence[Any]) -> "EventColumns[E]":
        """Return the events with a field replaced, or with a further one to count them by."""
        shared = {key: value for key, value in self.shared.items() if key != name}
        return EventColumns(self.shape, self._count, shared, {**self.varying, name: values})

    def with_period(self, name: str, seconds: int) -> "EventColumns[E]":
        """Add a column that numbers the period, of so many seconds, in which each event fell."""
        times = self["at"]
        if times and (first := int(min(times)) // seconds) == int(max(times)) // seconds:
            return EventColumns(self.shape, self._count, self.shared | {name: first}, self.varying)
        return self.with_column(name, [int(at) // seconds for at in times])

    def counts(self, *names: str) -> dict[tuple[Any, ...], int]:
        """Count the events by their values of these fields."""
        varying = [name for name in names if name in self.varying]
        if not varying:
            return {tuple([self.shared[name] for name in names]): self._count}
        shared = [name for name in names if name in self.shared]
        rest = tuple([self.shared[name] for name in shared])
        order = list(map((varying + shared).index, names))
        counted = Counter(zip(*map(self.varying.get, varying), strict=True))
        return {tuple(map((key + rest).__getitem__, order)): n for key, n in counted.items()}

    def groups(self, *names: str) -> dict[tuple[Any, ...], "EventColumns[E]"]:
        """Split the events by their values of these fields."""
        if self.varying.keys().isdisjoint(names):
            return {tuple([self.shared[name] for name in names]): self}
        places = defaultdict(list)
        for place, key in enumerate(zip(*map(self.__getitem__, names), strict=True)):
            places[key].append(place)
        return {key: self.at(theirs) for key, theirs in places.items()}

    def encode(self) -> EncodedColumns:
        known, id_field = _fields_of(self.shape), _ID_FIELDS[self.shape]
        shared = {n: v for n, v in self.shared.items() if n != id_field and v != known[n].default}
        numbers, others = {}, {}
        for name, column in self.varying.items():
            if name in _NUMBER_FIELDS and None not in column:
                numbers[name] = encoding.encode_numbers(column, _NUMBER_FIELDS[name])
            elif name != id_field:
                others[name] = encoding.encode_values(column)
        ids = encoding.encode_ids(self.ids)
        return EncodedColumns(self._count, ids, json.encode(shared), numbers, others)

    @classmethod
    def decode(cls, shape: type[E], encoded: EncodedColumns) -> "EventColumns[E]":
        """Return the events, checked as if each had been decoded. Damage raises `ValueError`."""
        count, given = encoded.count, _decode_shared(encoded.shared)
        shared: dict[str, Any] = {}
        columns: dict[str, Sequence[Any]] = {}
        for name, field in _fields_of(shape).items():
            if name == _ID_FIELDS[shape]:
                columns[name] = encoding.decode_ids(encoded.ids, count)
            elif name in given:
                shared[name] = _decoder(shape, name).decode(given[name])
            elif name in encoded.numbers and name in _NUMBER_FIELDS:
                numbers = encoding.decode_numbers(
                    encoded.numbers[name], _NUMBER_FIELDS[name], count
                )
                columns[name] = convert(numbers, _list_of_field(shape, name))
            elif name in encoded.others:
                decoder = _decoder(shape, name)
                columns[name] = encoding.decode_values(encoded.others[name], decoder, count)
            elif field.required:
                raise ValueError(f"the events lack `{name}`")
            else:
                shared[name] = field.default
        if any(len(column) != count for column in columns.values()):
            raise ValueError("the events' columns differ in length")
        return cls(shape, count, shared, columns)


MessageColumns = EventColumns[AcceptedMessage]
StepColumns = EventColumns[DeliveryEvent]


def _all_same(name: str, column: Sequence[Any]) -> bool:
    first = column[0]
    if name == "content":  # Overrides that compare equal may differ, as 1 and true do.
        return all(value is first for value in column)
    return column.count(first) == len(column)


@cache
def _fields_of(shape: type[Struct]) -> dict[str, FieldInfo]:
    return {field.name: field for field in fields(shape)}


@cache
def _decoder(shape: type[Struct], name: str) -> json.Decoder[Any]:
    return json.Decoder(_fields_of(shape)[name].type)


@cache
def _list_of(item: Any) -> Any:
    return list[item]


@cache
def _list_of_field(shape: type[Struct], name: str) -> Any:
    return _list_of(_fields_of(shape)[name].type)
