"""Runs the jobs that replay or discard dead letters.

One batch runs at a time across all processes, and its dead letters leave `waiting` as it commits. A
batch cut off by a crash runs again and makes deliveries with the same ids, which dedup markers keep
from being sent twice.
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
    OriginalRecord,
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
from pabal.holds.rules import HoldsAndCancellations
from pabal.holds.store import HoldStore
from pabal.log import Produce, RecordRefused

_PAGE = 1000
_MOST_SENT_IN_A_STEP = 250
_SECONDS_A_STEP = 0.2


class ReplayRunner:
    def __init__(self, topics: Topics, ours: Collection[str], backends: Backends) -> None:
        """Set up replays, which may write only to request topics and to the topics in `ours`."""
        self._topics = topics
        self._records = RecordBuilder(self._topics)
        self._ours = ours
        self._log = backends.intake_log  # It gives up before a step's lease runs out.
        self._state = backends.state
        self._history = HistoryStore(backends.database)
        self._dead_letters = DeadLetterStore(backends.database)
        self._holds = HoldStore(backends.database)

    async def run(self) -> None:
        """Run batches until no job is running."""
        while (due := await self._dead_letters.jobs.next_due()) is not None:
            now = time.time()
            if due > now:
                await asyncio.sleep(min(due - now, _SECONDS_A_STEP))
            elif job := await self._dead_letters.jobs.claim(now):
                await self._step(job, now)
            else:
                await asyncio.sleep(_SECONDS_A_STEP)

    async def _step(self, job: DeadLetterJob, now: float) -> None:
        page = await self._dead_letters.page(job.selection, "waiting", job.after, _PAGE)
        if job.action == "discard":
            dead_letters = page
            results: dict[int, ReplayResult] = {
                dead_letter.id: "discarded" for dead_letter in dead_letters
            }
        else:
            dead_letters = _next_batch(job, page, now)
            results = {
                dead_letter.id: "expired"
                for dead_letter in dead_letters
                if dead_letter.is_expired(now)
            }
            if alive := [
                dead_letter for dead_letter in dead_letters if dead_letter.id not in results
            ]:
                results |= await self._replay(job, alive)
        counts = Counter(results.values())
        moved = replace(job, fates=dict(Counter(job.fates) + counts))
        if dead_letters:
            moved = replace(moved, after=(dead_letters[-1].died_at, dead_letters[-1].id))
        if len(dead_letters) == len(page) < _PAGE:
            moved = replace(moved, state="done", ended_at=time.time())
        states = {} if job.dry_run else _new_states(results)
        pause = 0 if job.dry_run else counts["replayed"] / job.rate
        await self._dead_letters.jobs.advance(job, moved, states, now + pause)

    async def _replay(
        self, job: DeadLetterJob, dead_letters: Sequence[DeadLetter]
    ) -> dict[int, ReplayResult]:
        originals = await self._dead_letters.originals(dead_letters)
        deliveries: dict[int, Delivery] = {}
        records: dict[int, Produce] = {}
        for dead_letter in dead_letters:
            if (original := originals.get(dead_letter.id)) is None:
                continue
            if dead_letter.message_id and (delivery := delivery_in(original)):
                deliveries[dead_letter.id] = delivery
                records[dead_letter.id] = self._records.to_send(next_generation(delivery))
            else:
                topic = dead_letter.topic or ""
                records[dead_letter.id] = Produce(
                    topic, original.value, original.key, original.headers
                )
        results: dict[int, ReplayResult] = {
            key: "replayed" if self._may_write(record, originals[key]) else "no_topic"
            for key, record in records.items()
        }
        results |= await self._evaluate(
            {k: d for k, d in deliveries.items() if results[k] == "replayed"}
        )
        if not job.dry_run:
            results |= await self._append(
                {k: r for k, r in records.items() if results[k] == "replayed"}
            )
            sent = [next_generation(d) for k, d in deliveries.items() if results[k] == "replayed"]
            if steps := [replay_event(delivery, job.started_at) for delivery in sent]:
                await self._log.append(self._topics.to_history(steps))
        return results

    def _may_write(self, record: Produce, original: OriginalRecord) -> bool:
        """Return whether a replay may write this record to its topic.

        A refused request needs a value. Any other record must be for one of Pabal's own topics.
        """
        return bool(original.value) if original.refusal else record.topic in self._ours

    async def _evaluate(self, deliveries: Mapping[int, Delivery]) -> dict[int, ReplayResult]:
        """Decide whether to replay each delivery, by its dedup marker or else by history."""
        dedup_markers = await self._state.read_markers(
            [(marker_bucket(delivery.message.id), delivery.id) for delivery in deliveries.values()]
        )
        by_message: defaultdict[str | None, dict[int, DeadLetter]] = defaultdict(dict)
        for dead_letter in await self._dead_letters.of_messages(
            {d.message.id for d in deliveries.values()}
        ):
            by_message[dead_letter.message_id][dead_letter.id] = dead_letter
        holds = HoldsAndCancellations()
        holds.set_holds(await self._holds.in_force())
        results: dict[int, ReplayResult] = {}
        for (key, delivery), dedup_marker in zip(deliveries.items(), dedup_markers, strict=True):
            related = by_message[delivery.message.id]
            if key not in related:  # Erased a moment ago.
                results[key] = "discarded"
                continue
            result = result_by_marker(delivery, dedup_marker, related.values())
            if result is None:
                found = await self._history.read(delivery.message.id)
                result = result_by_history(
                    delivery, related.values(), MessageHistory(*found) if found else None
                )
            hold = holds.matching_hold(delivery.message)
            if result == "replayed" and hold and hold.state == "discarded":
                result = "discarded"  # The send stage would drop it.
            if result == "replayed":
                related[key] = replace(related[key], state="replayed")
            results[key] = result
        return results

    async def _append(self, records: Mapping[int, Produce]) -> dict[int, ReplayResult]:
        """Append each record separately, and return `no_topic` for those that the log refuses."""
        appends = [self._log.append([record]) for record in records.values()]
        errors = await asyncio.gather(*appends, return_exceptions=True)
        for error in errors:
            if error and not isinstance(error, RecordRefused):
                raise error
        return {key: "no_topic" for key, error in zip(records, errors, strict=True) if error}


def _next_batch(job: DeadLetterJob, page: list[DeadLetter], now: float) -> list[DeadLetter]:
    """Return the start of the page that fits the job's rate. Expired dead letters are free."""
    paced = min(ceil(job.rate * _SECONDS_A_STEP), _MOST_SENT_IN_A_STEP)
    most = _MOST_SENT_IN_A_STEP if job.dry_run else paced
    alive = [index for index, dead_letter in enumerate(page) if not dead_letter.is_expired(now)]
    return page[: alive[most]] if len(alive) > most else page


def _new_states(results: Mapping[int, ReplayResult]) -> dict[int, DeadLetterState]:
    return {
        key: result
        for key, result in results.items()
        if result != "under_way" and result != "no_topic"
    }
