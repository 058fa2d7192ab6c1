"""Reads JSON from outside into typed values, and limits how much it may hold."""

from typing import Any

import msgspec
from msgspec import ValidationError, inspect

from pabal.infra.field_errors import BAD_TIME
from pabal.infra.times import with_seconds

MAX_VALUES = 250_000
"""The most values in one document. Size alone is no limit: `[[]],` grows 40 times if decoded."""

_QUOTES_PER_VALUE = 4
"""Two around a string value, and two around its key."""


def decode(document: bytes, shape: Any) -> Any:
    """Decode JSON into `shape` as msgspec does, except that a time may leave out its seconds."""
    try:
        return msgspec.json.decode(document, type=shape)
    except ValidationError as error:
        if not str(error).startswith(BAD_TIME):
            raise
    completed = _with_full_times(msgspec.json.decode(document), inspect.type_info(shape))
    # Through JSON again, since `msgspec.convert` cannot make a `Raw`.
    return msgspec.json.decode(msgspec.json.encode(completed), type=shape)


def convert(value: object, shape: Any, *, strict: bool = True) -> Any:
    """Convert a value to `shape` as msgspec does, except that a time may leave out its seconds."""
    try:
        return msgspec.convert(value, shape, strict=strict)
    except ValidationError as error:
        if not str(error).startswith(BAD_TIME):
            raise
    return msgspec.convert(_with_full_times(value, inspect.type_info(shape)), shape, strict=strict)


def _with_full_times(value: object, shape: inspect.Type) -> object:
    """Return `value` with seconds added to the strings that `shape` declares as times."""
    match shape, value:
        case inspect.DateTimeType(), str(text):
            return with_seconds(text)
        case inspect.Metadata(type=inner), _:
            return _with_full_times(value, inner)
        case inspect.UnionType(types=options), _:
            for option in options:
                value = _with_full_times(value, option)
        case inspect.CollectionType(item_type=inner), list(items):
            return [_with_full_times(item, inner) for item in items]
        case inspect.DictType(value_type=inner), dict(given):
            return {key: _with_full_times(item, inner) for key, item in given.items()}
        case inspect.StructType(fields=fields), dict(given):
            return given | {
                field.encode_name: _with_full_times(given[field.encode_name], field.type)
                for field in fields
                if field.encode_name in given
            }
    return value


def has_too_many_values(document: bytes, limit: int = MAX_VALUES) -> bool:
    """Return whether the JSON holds over `limit` values, without decoding it.

    An empty list or object counts twice.
    """
    if len(document) <= limit or most_values_in(document) <= limit:
        return False
    unescaped = document.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') > _QUOTES_PER_VALUE * limit:
        return True
    return sum(map(most_values_in, unescaped.split(b'"')[::2])) > limit


def most_values_in(text: bytes) -> int:
    """Count `,`, `[` and `{`, one of which precedes every JSON value but the outermost."""
    return len(text) - len(text.translate(None, b",[{"))
