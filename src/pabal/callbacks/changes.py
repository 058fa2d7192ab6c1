"""Publishes which messages have new events, from the history stage to the callbacks topic."""

import time
from collections import defaultdict
from typing import Annotated, Literal

from msgspec import Meta, Struct, json

from pabal.callbacks.payload import may_change_status
from pabal.callbacks.store import CallbackStore
from pabal.domain.event_columns import StepColumns
from pabal.domain.ids import is_message_id
from pabal.framework.wiring import REFRESH_INTERVAL, Wiring
from pabal.log import Produce

_IDS_A_RECORD = 500


class ChangedMessages(Struct, frozen=True):
    """A record of the callbacks topic: these messages of one caller have new events in history."""

    v: Literal[1]
    caller: str
    ids: Annotated[
        list[Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]], Meta(max_length=_IDS_A_RECORD)
    ]


class ChangeNotifier:
    """Turns stored events into `ChangedMessages` records, for callers that have a callback."""

    def __init__(self, wiring: Wiring) -> None:
        self._topic = wiring.topics.callbacks
        self._callbacks = CallbackStore(wiring.backends.database)
        self._callers: set[str] = set()
        self._fresh_until = 0.0

    async def __call__(self, events: StepColumns) -> list[Produce]:
        """Return the records to publish. A new callback is noticed within `REFRESH_INTERVAL`."""
        if events and (now := time.monotonic()) >= self._fresh_until:
            self._callers = await self._callbacks.callers()
            self._fresh_until = now + REFRESH_INTERVAL
        changed = defaultdict[str, set[str]](set)
        for event in events.matching("caller", self._callers.__contains__).events():
            if event.caller and may_change_status(event) and is_message_id(event.message_id):
                changed[event.caller].add(event.message_id)
        return [record for caller, ids in changed.items() for record in self._records(caller, ids)]

    def _records(self, caller: str, ids: set[str]) -> list[Produce]:
        in_order = sorted(ids)
        return [
            Produce(
                self._topic,
                json.encode(ChangedMessages(1, caller, in_order[at : at + _IDS_A_RECORD])),
            )
            for at in range(0, len(ids), _IDS_A_RECORD)
        ]
