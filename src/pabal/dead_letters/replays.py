"""Runs the jobs that replay or discard dead letters.

One step runs at a time, in any process, and a letter leaves `waiting` with the step that takes it.
A step that a crash cuts off runs again and makes the same deliveries, whose marks absorb them.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from math import ceil

from msgspec.structs import replace

from pabal.dead_letters.parsing import delivery_in
from pabal.dead_letters.rules import (
    DeadLetter,
    DeadLetterJob,
    DeadLetterState,
    MessageHistory,
    ReplayResult,
    result_by_history,
    result_by_marker,
)
from pabal.dead_letters.store import DeadLetterStore
from pabal.delivery.records import RecordBuilder
from pabal.domain.ids import marker_bucket
from pabal.domain.messages import Delivery
from pabal.domain.replays import next_generation, replay_event
from pabal.framework.backends import Backends
from pabal.framework.topics import Topics
from pabal.history.store import HistoryStore
from pabal.log import Produce, RecordRefused

_PAGE = 1000
_MOST_SENT_IN_A_STEP = 250
_SECONDS_A_STEP = 0.2


class Replays:
    def __init__(self, topics: Topics, ours: Collection[str], backends: Backends) -> None:
        """Nothing is ever written to a topic that is not among `ours`."""
        self._topics = topics
        self._records = RecordBuilder(self._topics)
        self._ours = ours
        self._log = backends.intake_log  # It gives up before a step's lease runs out.
        self._state = backends.state
        self._history = HistoryStore(backends.database)
        self._letters = DeadLetterStore(backends.database)

    async def run(self) -> None:
        """Until no job is running."""
        while (due := await self._letters.jobs.next_due()) is not None:
            now = time.time()
            if due > now:
                await asyncio.sleep(min(due - now, _SECONDS_A_STEP))
            elif job := await self._letters.jobs.claim(now):
                await self._step(job, now)
            else:
                await asyncio.sleep(_SECONDS_A_STEP)

    async def _step(self, job: DeadLetterJob, now: float) -> None:
        page = await self._letters.page(job.selection, "waiting", job.after, _PAGE)
        if job.action == "discard":
            letters = page
            fates: dict[int, ReplayResult] = {letter.id: "discarded" for letter in letters}
        else:
            letters = _share_of_a_step(job, page, now)
            fates = {letter.id: "expired" for letter in letters if letter.is_expired(now)}
            if alive := [letter for letter in letters if letter.id not in fates]:
                fates |= await self._replay(job, alive)
        counts = Counter(fates.values())
        moved = replace(job, fates=dict(Counter(job.fates) + counts))
        if letters:
            moved = replace(moved, after=(letters[-1].died_at, letters[-1].id))
        if len(letters) == len(page) < _PAGE:
            moved = replace(moved, state="done", ended_at=time.time())
        states = {} if job.dry_run else _new_states(fates)
        pause = 0 if job.dry_run else counts["replayed"] / job.rate
        await self._letters.jobs.advance(job, moved, states, now + pause)

    async def _replay(
        self, job: DeadLetterJob, letters: Sequence[DeadLetter]
    ) -> dict[int, ReplayResult]:
        originals = await self._letters.originals(letters)
        deliveries: dict[int, Delivery] = {}
        records: dict[int, Produce] = {}
        for letter in letters:
            if (original := originals.get(letter.id)) is None:
                continue
            if letter.message_id and (delivery := delivery_in(original)):
                deliveries[letter.id] = delivery
                records[letter.id] = self._records.to_send(next_generation(delivery))
            else:
                topic = letter.topic or ""
                records[letter.id] = Produce(topic, original.value, original.key, original.headers)
        fates: dict[int, ReplayResult] = {
            key: "replayed" if record.topic in self._ours else "no_topic"
            for key, record in records.items()
        }
        fates |= await self._judge({k: d for k, d in deliveries.items() if fates[k] == "replayed"})
        if not job.dry_run:
            fates |= await self._append(
                {k: r for k, r in records.items() if fates[k] == "replayed"}
            )
            sent = [next_generation(d) for k, d in deliveries.items() if fates[k] == "replayed"]
            if steps := [replay_event(delivery, job.started_at) for delivery in sent]:
                await self._log.append(self._topics.to_history(steps))
        return fates

    async def _judge(self, deliveries: Mapping[int, Delivery]) -> dict[int, ReplayResult]:
        marks = await self._state.read_markers(
            [(marker_bucket(delivery.message.id), delivery.id) for delivery in deliveries.values()]
        )
        families: defaultdict[str | None, dict[int, DeadLetter]] = defaultdict(dict)
        for letter in await self._letters.of_messages({d.message.id for d in deliveries.values()}):
            families[letter.message_id][letter.id] = letter
        fates: dict[int, ReplayResult] = {}
        for (key, delivery), mark in zip(deliveries.items(), marks, strict=True):
            kin = families[delivery.message.id]
            if key not in kin:  # Erased a moment ago.
                fates[key] = "discarded"
                continue
            fate = result_by_marker(delivery, mark, kin.values())
            if fate is None:
                found = await self._history.read(delivery.message.id)
                fate = result_by_history(
                    delivery, kin.values(), MessageHistory(*found) if found else None
                )
            if fate == "replayed":
                kin[key] = replace(kin[key], state="replayed")
            fates[key] = fate
        return fates

    async def _append(self, records: Mapping[int, Produce]) -> dict[int, ReplayResult]:
        """Gives those that the log refuses. Each goes by itself, so that they stop no other."""
        appends = [self._log.append([record]) for record in records.values()]
        errors = await asyncio.gather(*appends, return_exceptions=True)
        for error in errors:
            if error and not isinstance(error, RecordRefused):
                raise error
        return {key: "no_topic" for key, error in zip(records, errors, strict=True) if error}


def _share_of_a_step(job: DeadLetterJob, page: list[DeadLetter], now: float) -> list[DeadLetter]:
    """Expired letters cost nothing, so they do not count."""
    paced = min(ceil(job.rate * _SECONDS_A_STEP), _MOST_SENT_IN_A_STEP)
    most = _MOST_SENT_IN_A_STEP if job.dry_run else paced
    alive = [index for index, letter in enumerate(page) if not letter.is_expired(now)]
    return page[: alive[most]] if len(alive) > most else page


def _new_states(fates: Mapping[int, ReplayResult]) -> dict[int, DeadLetterState]:
    return {key: fate for key, fate in fates.items() if fate != "under_way" and fate != "no_topic"}
