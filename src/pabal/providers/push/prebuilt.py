"""Builds a vendor's request once for all the messages that share their content. No I/O."""

import secrets
from collections.abc import Callable
from typing import Generic, TypeVar

from msgspec.structs import replace

from pabal.domain.messages import Message

ID_KEY = "pabal_id"
"""The key under which an app finds the message's id, so that it can report an open."""
ID_PLACEHOLDER = secrets.token_hex(16)
"""Stands for the message's id. It is random and never sent, so no user's text contains it."""

_MOST_KEPT = 64

Built = TypeVar("Built")


class PrebuiltRequests(Generic[Built]):
    """Caches `build(message, ttl)` for messages with the same `Content` object, lane and expiry.

    `build` gets a message whose id is `ID_PLACEHOLDER`, and must read no other field than these.
    """

    def __init__(self, build: Callable[[Message, int], Built]) -> None:
        self._build = build
        # Keeping the message keeps its content alive, so no other object can get the same `id`.
        self._recent: dict[int, tuple[Message, int, Built]] = {}

    def get(self, message: Message, ttl: int = 0) -> Built:
        key = id(message.content)
        if found := self._recent.get(key):
            like, its_ttl, built = found
            same_expiry = its_ttl == ttl and like.expires_at == message.expires_at
            if same_expiry and like.lane == message.lane:
                return built
        elif len(self._recent) >= _MOST_KEPT:
            self._recent.clear()
        built = self._build(replace(message, id=ID_PLACEHOLDER), ttl)
        self._recent[key] = (message, ttl, built)
        return built
