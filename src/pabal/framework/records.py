"""Helps the stages' handlers read their records."""

from typing import TypeVar

from pabal.consumer import Record, Reject

Value = TypeVar("Value")


def value_of(record: Record[Value]) -> Value:
    """Return a record's value, or send a tombstone to the dead letters as unreadable."""
    if record.value is None:
        raise Reject("the record has no value")
    return record.value
