"""Column types that take every value their Python type allows, so that no row is unwritable."""

import math
import re
import struct
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import msgspec
from sqlalchemy import Column, Dialect, LargeBinary, Text, TypeDecorator, Uuid
from sqlalchemy.types import TypeEngine

from pabal.domain.events import SkippedFallback
from pabal.domain.ids import short_hash
from pabal.domain.messages import Content
from pabal.domain.subscriptions import device_identity

_ESCAPE = "\x10"
_unpack_key = struct.Struct(">q").unpack

is_storable_id = re.compile("[0-4][0-9a-f]{31}").fullmatch
"""Matches a message id that history can store. Any other is damaged: not hex, or far ahead."""


def first_id_at(seconds: float) -> str:
    """Return the lowest message id for this time, for selecting a time range by id."""
    milliseconds = math.ceil(round(seconds * 1000, 2))
    return f"{min(max(milliseconds, 0), 16**12 - 1):012x}".ljust(32, "0")


def needs_escaping(texts: Iterable[str | None]) -> bool:
    """Say whether `escape` or `unescape` would change any of the texts, in one quick pass."""
    joined = "".join(filter(None, texts))
    return _ESCAPE in joined or "\0" in joined


def escape(text: str) -> str:
    """Escape NUL, which PostgreSQL's text cannot hold. Ordinary text is unchanged."""
    if _ESCAPE not in text and "\0" not in text:
        return text
    return text.replace(_ESCAPE, _ESCAPE + "1").replace("\0", _ESCAPE + "0")


def unescape(stored: str) -> str:
    if _ESCAPE not in stored:
        return stored
    return stored.replace(_ESCAPE + "0", "\0").replace(_ESCAPE + "1", _ESCAPE)


def digest(*parts: object) -> int:
    """Hash the parts to a 64-bit key. Keys are stored, so changing this needs a migration."""
    return text_digest(" ".join(map(str, parts)))


def text_digest(text: str) -> int:
    """Return the `digest` of parts that are already joined by spaces, in half the time."""
    key: int = _unpack_key(short_hash(text))[0]
    return key


def user_digest(app: str, user: str) -> int:
    """Return the key under which a user's profile and devices are stored."""
    return text_digest(f"{app} {user}")


@lru_cache(maxsize=4096)
def label_digest(label: str | None) -> int | None:
    """Hash a caller, reference, template or campaign, which may be too long for an index."""
    return None if label is None else digest(label)


def recipient_digest(kind: str, to: str) -> int:
    """Hash a recipient. Email addresses that differ only in letter case are one recipient."""
    if kind == "email":
        to = to.lower()
    return text_digest(f"{kind} {device_identity(to) if kind == 'webpush' else to}")


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


class AnyText(TypeDecorator[str]):
    """Text that may contain NUL."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and escape(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return value and unescape(value)


class MessageKey(TypeDecorator[str]):
    """A message id in 16 bytes, which sort by time. Read it back with `SqlBackend.as_hex`."""

    impl = LargeBinary
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return Uuid(as_uuid=False) if dialect.name == "postgresql" else LargeBinary()

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | bytes:
        assert value is not None
        return value if dialect.name == "postgresql" else bytes.fromhex(value)


class Channels(TypeDecorator[tuple[str, ...]]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: tuple[str, ...] | None, dialect: Dialect) -> str | None:
        return " ".join(value) if value else None

    def process_result_value(self, value: str | None, dialect: Dialect) -> tuple[str, ...]:
        return tuple(value.split()) if value else ()


class SkippedFallbacks(TypeDecorator[tuple[SkippedFallback, ...]]):
    impl = Text
    cache_ok = True

    def process_bind_param(
        self, value: tuple[SkippedFallback, ...] | None, dialect: Dialect
    ) -> str | None:
        return as_json(value) if value else None

    def process_result_value(
        self, value: str | None, dialect: Dialect
    ) -> tuple[SkippedFallback, ...]:
        return msgspec.json.decode(value, type=tuple[SkippedFallback, ...]) if value else ()


class PackedContent(TypeDecorator[Content]):
    """Content as MessagePack, or as JSON if it holds an integer too large for MessagePack."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: Content | None, dialect: Dialect) -> bytes | None:
        if value is None:
            return None
        try:
            return _pack(value)
        except RecursionError:
            # Nested to the interpreter's very limit. No vendor takes such overrides.
            return _pack(msgspec.structs.replace(value, fcm=None, apns=None))

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> Content | None:
        if value is None:
            return None
        if value.startswith(b"{"):
            return msgspec.json.decode(value, type=Content)
        return msgspec.msgpack.decode(value, type=Content)


def is_binary(column: Column[Any]) -> bool:
    return isinstance(column.type, MessageKey | PackedContent | LargeBinary)


def _pack(content: Content) -> bytes:
    try:
        return msgspec.msgpack.encode(content)
    except OverflowError:
        return msgspec.json.encode(content)
