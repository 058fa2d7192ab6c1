from typing import TypeVar

from pabal.consumer import Record, Reject

Value = TypeVar("Value")


def value_of(record: Record[Value]) -> Value:
    """The consumer passes a tombstone on undecoded. Here it is junk, like any unreadable record."""
    if record.value is None:
        raise Reject("the record has no value")
    return record.value
