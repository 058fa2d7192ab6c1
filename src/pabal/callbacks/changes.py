"""The history stage's part: it names the messages that have news, and does no more."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct, json

from pabal.callbacks.payload import may_change_status
from pabal.callbacks.store import CallbackStore
from pabal.domain.events import DeliveryEvent
from pabal.domain.ids import is_message_id
from pabal.framework.wiring import REFRESH_INTERVAL, Wiring
from pabal.log import Produce

_IDS_A_RECORD = 500


class Changed(Struct, frozen=True):
    """A record of the callbacks' topic: history holds news of these messages."""

    v: Literal[1]
    caller: str
    ids: Annotated[
        list[Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]], Meta(max_length=_IDS_A_RECORD)
    ]


class ChangeNotifier:
    def __init__(self, wiring: Wiring) -> None:
        self._topic = wiring.topics.callbacks
        self._callbacks = CallbackStore(wiring.backends.database)
        self._callers: set[str] = set()
        self._fresh_until = 0.0

    async def __call__(self, steps: Sequence[DeliveryEvent]) -> list[Produce]:
        """Knows of a callback `REFRESH_INTERVAL` after it was set, at the latest."""
        if steps and (now := time.monotonic()) >= self._fresh_until:
            self._callers = await self._callbacks.callers()
            self._fresh_until = now + REFRESH_INTERVAL
        callers, changed = self._callers, defaultdict[str, set[str]](set)
        for step in steps if callers else ():
            if (
                step.caller in callers
                and may_change_status(step)
                and is_message_id(step.message_id)
            ):
                changed[step.caller].add(step.message_id)
        return [record for caller, ids in changed.items() for record in self._records(caller, ids)]

    def _records(self, caller: str, ids: set[str]) -> list[Produce]:
        in_order = sorted(ids)
        return [
            Produce(self._topic, json.encode(Changed(1, caller, in_order[at : at + _IDS_A_RECORD])))
            for at in range(0, len(ids), _IDS_A_RECORD)
        ]
