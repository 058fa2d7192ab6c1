"""The work state, the schedule and the offset map together, against a model of sets."""

import math
from collections import Counter

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from pabal.consumer import ParallelConsumer, offset_map
from pabal.consumer.lease import Lease
from pabal.consumer.scheduler import Scheduler
from pabal.consumer.testing import MemoryLog
from pabal.consumer.tracked_record import TrackedRecord
from pabal.consumer.work import PartitionWork
from pabal.log.interface import Partition, StoredMessage

PARTITIONS = [Partition("a", 0), Partition("b", 0)]
CONCURRENCY, TOPIC_CONCURRENCY = 4, 3
HOLE = "hole"

partitions = st.sampled_from(PARTITIONS)
keys = st.sampled_from([b"x", b"x", b"y", b"z", None, HOLE])


class Model:
    """One partition: its log, what the group has stored, and what has truly been done."""

    def __init__(self, partition):
        self.partition = partition
        self.keys = {}  # by offset; holes are left out
        self.end = 0
        self.ever_done = set()
        self.checkpoint = None
        self.stored_done = set()  # what the checkpoint must spare the next owner

    def assign(self):
        restored = self.checkpoint and offset_map.decode(*self.checkpoint)
        self.work = PartitionWork(self.partition, Lease(), restored)
        self.position = restored.base if restored else 0
        self.done = set(self.stored_done)  # as far as this assignment can know
        self.fetched = []


class Machine(RuleBasedStateMachine):
    @initialize(first=st.lists(keys, min_size=4, max_size=12))
    def begin(self, first):
        self.now = 0
        self.models = {partition: Model(partition) for partition in PARTITIONS}
        self.crash()
        self.append(PARTITIONS[0], first)
        self.fetch(PARTITIONS[0], 12)
        self.start([None, None])

    @rule(partition=partitions, new=st.lists(keys, min_size=1, max_size=6))
    def append(self, partition, new):
        model = self.models[partition]
        model.keys |= {model.end + n: key for n, key in enumerate(new) if key != HOLE}
        model.end += len(new)

    @rule(partition=partitions, index=st.integers(0, 5))
    def compact_an_unread_record(self, partition, index):
        model = self.models[partition]
        model.keys.pop(model.position + index, None)

    @rule(partition=partitions, count=st.integers(1, 12))
    def fetch(self, partition, count):
        model = self.models[partition]
        start, model.position = model.position, min(model.position + count, model.end)
        messages = [
            StoredMessage(offset, model.keys[offset], b"value", None, 0)
            for offset in range(start, model.position)
            if offset in model.keys
        ]
        records = TrackedRecord.from_messages(messages, model.work, 0)
        model.fetched += records
        model.work.admit(model.work.without_finished(records), model.position)
        self.scheduler.mark_ready(model.work)

    @rule(sizes=st.lists(st.sampled_from([None, None, 2, 4]), min_size=1, max_size=4))
    def start(self, sizes):
        for size in sizes:
            expected = self.scheduler.startable(self.now) > 0
            work = self.scheduler.claim(self.now)
            assert (work is not None) == expected
            if work is not None:
                self.begin_attempt(work.take_batch(size) if size else [work.take()])

    def begin_attempt(self, batch):
        model = self.models[batch[0].assignment.partition]
        busy = {r.key for other in self.attempts for r in other if r.topic == batch[0].topic}
        before = set(model.done)
        for record in batch:
            assert record.offset not in before, "finished work ran again"
            if record.key is not None:
                assert record.key not in busy, "a key overlapped"
                earlier = {
                    o for o, k in model.keys.items() if k == record.key and o < record.offset
                }
                assert earlier <= before, "a key went out of order"
            before.add(record.offset)
        self.attempts.append(batch)

    @precondition(lambda self: self.attempts)
    @rule(index=st.integers(0, 3), failing=st.sets(st.integers(0, 3), max_size=1))
    def end_attempt(self, index, failing):
        batch = self.attempts.pop(index % len(self.attempts))
        again = {}
        for n, record in enumerate(batch):
            if n in failing or (record.key and record.key in {r.key for r in again}):
                again[record] = self.now + 1
        work = batch[0].assignment
        model = self.models[work.partition]
        finished = {record.offset for record in batch if record not in again}
        model.ever_done |= finished
        if not work.lost:
            model.done |= finished
        if len(batch) == 1 and not again and not work.lost:
            self.scheduler.finish(work, batch[0])
        else:
            self.scheduler.settle(work, batch, again)

    @rule()
    def let_time_pass(self):
        self.now += 1
        assert self.scheduler.release_due(self.now) == math.inf

    @rule(partition=partitions, roomy=st.booleans())
    def commit(self, partition, roomy):
        model = self.models[partition]
        if (state := model.work.offset_map()) is None:
            return
        assert state.base <= model.position, "the commit passed the fetch"
        model.checkpoint = state.base, offset_map.encode(state, 4092 if roomy else 8)
        kept_end = math.inf if roomy else offset_map.decode(*model.checkpoint).end
        model.stored_done = {offset for offset in model.done if offset < kept_end}

    @rule(partition=partitions, graceful=st.booleans())
    def revoke_and_get_back(self, partition, graceful):
        if graceful:
            self.commit(partition, roomy=True)
        model = self.models[partition]
        self.scheduler.retire(model.work)
        model.assign()
        still_running = [r for batch in self.attempts for r in batch if r.topic == partition.topic]
        model.work.block_keys_of(still_running)
        self.scheduler.add(model.work)

    @rule()
    def crash(self):
        limits = {"concurrency": CONCURRENCY, "topic_concurrency": TOPIC_CONCURRENCY}
        consumer = ParallelConsumer(MemoryLog().group("group"), ["a", "b"], print, **limits)
        self.scheduler = Scheduler(consumer._options)
        self.attempts = []
        for model in self.models.values():
            model.assign()
            self.scheduler.add(model.work)

    @invariant()
    def nothing_counts_as_finished_that_is_not(self):
        for model in self.models.values():
            if state := model.work.offset_map():
                claimed = set(range(state.base)).union(*(range(*each) for each in state.done))
                assert claimed & model.keys.keys() <= model.ever_done, "a record was skipped"

    @invariant()
    def counters_are_true(self):
        assert self.scheduler.running == len(self.attempts) <= CONCURRENCY, "a counter leaked"
        by_topic = Counter(batch[0].topic for batch in self.attempts)
        free = {topic: TOPIC_CONCURRENCY - by_topic[topic] for topic, _ in PARTITIONS}
        assert self.scheduler._topic_slots == free, "a counter leaked"
        assert max(by_topic.values(), default=0) <= TOPIC_CONCURRENCY
        for model in self.models.values():
            work = model.work
            freed = [record.size for record in model.fetched if record.offset in model.done]
            running = sum(len(batch) for batch in self.attempts if batch[0].assignment is work)
            truth = len(freed), sum(freed), running
            assert (work.freed_records, work.freed_bytes, work.running) == truth, "a counter leaked"

    @rule()
    def everything_can_finish(self):
        for partition, model in self.models.items():
            self.fetch(partition, model.end)
        self.let_time_pass()
        self.start([None])
        while self.attempts:
            self.end_attempt(0, set())
            self.start([None])
        for model in self.models.values():
            assert model.keys.keys() <= model.done, "a record never ran"
            assert model.work.offset_map() == (model.end, ())
            assert not model.work._last_of_key, "a counter leaked"


def explore(examples):
    quick = settings(
        max_examples=examples,
        stateful_step_count=40,
        phases=[Phase.generate],
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(Machine, settings=quick)


def test_no_record_is_skipped_no_key_overlaps_and_no_counter_leaks():
    explore(200)


def shift_the_map_by_one(monkeypatch):
    honest = PartitionWork.offset_map

    def shifted(work):
        state = honest(work)
        return state and state._replace(done=tuple((a + 1, b + 1) for a, b in state.done))

    monkeypatch.setattr(PartitionWork, "offset_map", shifted)


def forget_handlers_of_the_last_assignment(monkeypatch):
    monkeypatch.setattr(PartitionWork, "block_keys_of", lambda work, still_running: None)


def keep_the_slot_of_a_late_result(monkeypatch):
    honest = Scheduler.settle

    def leaky(scheduler, work, batch, again):
        honest(scheduler, work, batch, again)
        scheduler.running += work.lost

    monkeypatch.setattr(Scheduler, "settle", leaky)


@pytest.mark.parametrize(
    "plant",
    [shift_the_map_by_one, forget_handlers_of_the_last_assignment, keep_the_slot_of_a_late_result],
)
def test_a_planted_fault_is_caught(monkeypatch, plant):
    plant(monkeypatch)
    with pytest.raises(AssertionError):
        explore(5000)  # It stops at the first. Which that is depends on the modules loaded.
