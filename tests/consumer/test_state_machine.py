"""The work state, backlogs, the schedulers and the offset map together, against a model of sets."""

import math
import random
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

from pabal.consumer import Fairness, offset_map
from pabal.consumer.backlog import Backlog, digest_of
from pabal.consumer.fairness import FairScheduler
from pabal.consumer.lease import Lease
from pabal.consumer.offset_map import BacklogKind
from pabal.consumer.scheduler import Scheduler
from pabal.consumer.tenant_queue import TenantQueue
from pabal.consumer.tracked_record import TrackedRecord
from pabal.consumer.work import PartitionWork
from pabal.log.interface import Partition, StoredMessage
from tests.consumer.harness import options_with

PARTITIONS = [Partition("a", 0), Partition("b", 0)]
CONCURRENCY, TOPIC_CONCURRENCY, TENANT_CONCURRENCY = 4, 3, 2
BUFFER = 12
SEEDS = 20
HOLE = "hole"
KEYS = [b"x", b"x", b"x", b"y", b"z", None, HOLE]
TENANTS = [b"big", b"big", b"big", b"small"]


def tenant_of(record):
    return record.value


SETUPS = {
    "plain": {},
    "key rate": {"key_rate": 1},
    "fair": {"fairness": Fairness(tenant_of)},
    "capped": {"fairness": Fairness(tenant_of, TENANT_CONCURRENCY, rate=2), "key_rate": 1},
}

partitions = st.sampled_from(PARTITIONS)
entries = st.tuples(st.sampled_from(TENANTS), st.sampled_from(KEYS))


class Model:
    """One partition: its log, what the group has stored, and what has truly been done."""

    def __init__(self, partition):
        self.partition = partition
        self.log = {}  # tenant and key by offset; holes are left out
        self.end = 0
        self.compacted = False
        self.ever_done = set()
        self.checkpoint = None
        self.stored_done = set()  # what the checkpoint must spare the next owner

    def assign(self, scheduler):
        restored = self.checkpoint and offset_map.decode(*self.checkpoint)
        self.work = scheduler.create_work(self.partition, Lease(), restored)
        self.work.max_records = BUFFER
        self.work.tidy()
        self.position = restored.base if restored else 0
        self.done = set(self.stored_done)  # as far as this assignment can know
        self.started_at = {}  # by key

    def read(self, offsets):
        messages = [
            StoredMessage(offset, self.log[offset][1], self.log[offset][0], None, 0)
            for offset in offsets
            if offset in self.log
        ]
        records = TrackedRecord.from_messages(messages, self.work, 0)
        for record in records:
            record.tenant = tenant_of(record)
        return records


class Machine(RuleBasedStateMachine):
    @initialize(setup=st.sampled_from(list(SETUPS)), first=st.lists(entries, min_size=4))
    def begin(self, setup, first):
        limits = {"concurrency": CONCURRENCY, "topic_concurrency": TOPIC_CONCURRENCY}
        self.options = options_with(["a", "b"], **limits, **SETUPS[setup])
        self.now = 0
        self.seen = Counter()  # which paths the run has reached
        self.models = {partition: Model(partition) for partition in PARTITIONS}
        self.crash()
        self.append(PARTITIONS[0], first)
        self.fetch(PARTITIONS[0], 12)
        self.start([None, None])

    def order_of(self, tenant, key):
        """What a record is ordered by, or None."""
        return key and ((tenant, key) if self.options.fairness else key)

    @rule(partition=partitions, new=st.lists(entries, min_size=1, max_size=12))
    def append(self, partition, new):
        model = self.models[partition]
        model.log |= {model.end + n: entry for n, entry in enumerate(new) if entry[1] != HOLE}
        model.end += len(new)

    @rule(partition=partitions, index=st.integers(-8, 5))
    def compact_a_record_that_is_not_in_memory(self, partition, index):
        model = self.models[partition]
        if (offset := model.position + index) not in model.work.pending:
            model.compacted |= model.log.pop(offset, None) is not None

    @rule(partition=partitions, count=st.integers(1, 12))
    def fetch(self, partition, count):
        model = self.models[partition]
        start, model.position = model.position, min(model.position + count, model.end)
        records, work = model.read(range(start, model.position)), model.work
        work.fetched_records += len(records)
        work.fetched_bytes += sum(record.size for record in records)
        work.admit(work.without_finished(records), model.position)
        self.scheduler.mark_ready(work)

    @rule(partition=partitions)
    def manage_backlogs(self, partition):
        work = self.models[partition].work
        running = {record for _, batch in self.attempts for record in batch}
        work.tidy()
        if work.should_defer():
            before = len(work.pending)
            work.defer(running)
            self.seen["evicted"] += before - len(work.pending)
        work.slide_window()
        if work.should_widen_window(only_if_worthwhile=False):
            work.widen_window(running)
        self.scheduler.mark_ready(work)

    @rule(partition=partitions, count=st.integers(1, 12), skip=st.booleans())
    def catch_up(self, partition, count, skip):
        model = self.models[partition]
        work = model.work
        offset = work.next_catch_up(above=-1)
        if offset is not None and skip:
            offset = work.next_catch_up(above=offset)
        if offset is None:
            return
        searched = range(offset, min(offset + count, model.end))
        records, before = model.read(searched), work.reloaded_records
        work.reload(records, searched, len(searched) - len(records))
        self.seen["reloaded"] += work.reloaded_records - before
        self.scheduler.mark_ready(work)
        if work.replay_from is not None:
            assert model.compacted, "records of a backlog went missing"
            self.revoke_and_get_back(partition, graceful=True)

    @rule(sizes=st.lists(st.sampled_from([None, None, 2, 4]), min_size=1, max_size=4))
    def start(self, sizes):
        for size in sizes:
            expected = self.scheduler.startable(self.now) > 0
            queue = self.scheduler.claim(self.now)
            assert (queue is not None) == expected
            if queue is not None:
                batch = queue.take_batch(size, self.now) if size else [queue.take(self.now)]
                self.begin_attempt(queue, batch)

    def begin_attempt(self, queue, batch):
        model = self.models[queue.buffer.partition]
        others = [r for _, other in self.attempts for r in other if r.topic == queue.topic]
        busy = {self.order_of(r.tenant, r.key) for r in others}
        before = set(model.done)
        for record in batch:
            assert record.offset not in before, "finished work ran again"
            if order := self.order_of(record.tenant, record.key):
                assert order not in busy, "a key overlapped"
                same = {o for o, entry in model.log.items() if self.order_of(*entry) == order}
                assert {o for o in same if o < record.offset} <= before, "a key went out of order"
                if self.options.key_rate:
                    assert model.started_at.get(order, -1) < self.now, "a key passed its rate"
                    model.started_at[order] = self.now
            before.add(record.offset)
        if (fairness := self.options.fairness) is not None:
            [tenant] = {record.tenant for record in batch}
            if fairness.rate:
                assert self.now >= self.tenant_free_at[tenant] - 0.02, "a tenant passed its rate"
                self.tenant_free_at[tenant] = self.now + len(batch) / fairness.rate
        self.attempts.append((queue, batch))

    @precondition(lambda self: self.attempts)
    @rule(index=st.integers(0, 3), failing=st.sets(st.integers(0, 3), max_size=1))
    def end_attempt(self, index, failing):
        queue, batch = self.attempts.pop(index % len(self.attempts))
        again = {}
        for n, record in enumerate(batch):
            if n in failing or (record.key and record.key in {r.key for r in again}):
                again[record] = self.now + 1
        work = queue.buffer
        model = self.models[work.partition]
        finished = {record.offset for record in batch if record not in again}
        model.ever_done |= finished
        if not work.lost:
            model.done |= finished
        if len(batch) == 1 and not again and not work.lost:
            self.scheduler.finish(queue, batch[0])
        else:
            self.scheduler.settle(queue, batch, again)

    @rule()
    def let_time_pass(self):
        self.now += 1
        assert self.scheduler.release_due(self.now) > self.now

    @rule(partition=partitions, budget=st.sampled_from([4000, 4000, 8, 24, 40]))
    def commit(self, partition, budget):
        model = self.models[partition]
        if (state := model.work.offset_map()) is None:
            return
        assert state.base <= model.position, "the commit passed the fetch"
        model.checkpoint = state.base, offset_map.encode(state, budget)
        assert len(model.checkpoint[1]) <= budget
        stored = offset_map.decode(*model.checkpoint)
        whole = budget == 4000 and model.work.replay_from is None
        assert stored == state or not whole
        model.stored_done = {offset for offset in model.done if whole or offset < stored.end}
        self.assert_claims_only_what_is_done(model, stored)

    @rule(partition=partitions, graceful=st.booleans())
    def revoke_and_get_back(self, partition, graceful):
        if graceful:
            self.commit(partition, 4000)
        model = self.models[partition]
        self.scheduler.retire(model.work)
        model.assign(self.scheduler)
        running = [r for _, batch in self.attempts for r in batch if r.topic == partition.topic]
        model.work.block_keys_of(running)
        self.scheduler.add(model.work)
        self.seen.update(backlog.kind for backlog in model.work.backlogs)

    @rule()
    def crash(self):
        options, fairness = self.options, self.options.fairness
        self.scheduler = FairScheduler(options, fairness) if fairness else Scheduler(options)
        self.attempts = []
        self.tenant_free_at = Counter()
        for model in self.models.values():
            model.assign(self.scheduler)
            self.scheduler.add(model.work)

    def assert_claims_only_what_is_done(self, model, state):
        claimed = set(range(state.base)).union(*(range(*each) for each in state.done))
        for kind, digest, start, end, _ in state.backlogs:
            assert start >= state.base, "a record was skipped"
            for offset in model.log.keys() & range(start, end):
                tenant, key = model.log[offset]
                owner = tenant if kind is BacklogKind.TENANT else self.order_of(tenant, key)
                if digest_of(kind, owner) == digest:
                    claimed.discard(offset)
        assert claimed & model.log.keys() <= model.ever_done, "a record was skipped"

    @invariant()
    def nothing_counts_as_finished_that_is_not(self):
        for model in self.models.values():
            if state := model.work.offset_map():
                self.assert_claims_only_what_is_done(model, state)

    @invariant()
    def counters_are_true(self):
        assert self.scheduler.running == len(self.attempts) <= CONCURRENCY, "a counter leaked"
        by_topic = Counter(queue.topic for queue, _ in self.attempts)
        free = {topic: TOPIC_CONCURRENCY - by_topic[topic] for topic, _ in PARTITIONS}
        assert self.scheduler._topic_slots == free, "a counter leaked"
        assert max(by_topic.values(), default=0) <= TOPIC_CONCURRENCY
        if self.options.fairness and self.options.fairness.concurrency:
            by_tenant = Counter(batch[0].tenant for _, batch in self.attempts)
            assert max(by_tenant.values(), default=0) <= TENANT_CONCURRENCY
        for model in self.models.values():
            work = model.work
            running = sum(len(batch) for queue, batch in self.attempts if queue.buffer is work)
            count = work.fetched_records + work.reloaded_records - work.freed_records
            size = work.fetched_bytes + work.reloaded_bytes - work.freed_bytes
            truth = len(work.pending), sum(r.size for r in work.pending.values()), running
            assert (count, size, work.running) == truth, "a counter leaked"
            for backlog in work.backlogs:
                assert backlog.loaded.keys() <= work.pending.keys(), "a counter leaked"
                assert backlog.loaded.bytes == sum(r.size for r in backlog.loaded.values())

    @rule()
    def everything_can_finish(self):
        idle_rounds = 0
        while idle_rounds < 4:
            before = self.progress()
            self.let_time_pass()
            for partition in PARTITIONS:
                if self.models[partition].work.load < 0.5:
                    self.fetch(partition, 6)
                self.manage_backlogs(partition)
                self.catch_up(partition, 12, skip=False)
            self.start([None, 4, None, None])
            while self.attempts:
                self.end_attempt(0, set())
            idle_rounds = idle_rounds + 1 if self.progress() == before else 0
        assert self.scheduler.release_due(self.now) == math.inf
        for partition, model in self.models.items():
            self.fetch(partition, 1)
            assert model.log.keys() <= model.done, "a record never ran"
            assert model.work.offset_map() == (model.end, (), ())
            assert not model.work.backlogs, "a counter leaked"
            assert not any(queue._last_of_key for queue in model.work.queues.values())
            assert not (self.options.fairness and model.work.queues), "a counter leaked"

    def progress(self):
        return [
            (model.position, len(model.done), [each.cursor for each in model.work.backlogs])
            for model in self.models.values()
        ]


def explore(examples):
    quick = settings(
        max_examples=examples,
        stateful_step_count=40,
        phases=[Phase.generate],
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(Machine, settings=quick)


def walk(setup, seed, steps=400):
    """A long run in which reading outpaces handling. Hypothesis's runs seldom build a backlog."""
    chance, machine = random.Random(seed), Machine()
    pick = chance.choice

    def new(count):
        return [(pick(TENANTS), pick(KEYS)) for _ in range(count)]

    def end_attempt(_):
        if machine.attempts:
            machine.end_attempt(chance.randrange(4), pick([set(), set(), {0}, {1}]))

    actions = {
        lambda p: machine.append(p, new(chance.randint(1, 8))): 5,
        lambda p: machine.fetch(p, chance.randint(1, 8)): 8,
        lambda p: machine.manage_backlogs(p): 10,
        lambda p: machine.catch_up(p, chance.randint(1, 12), chance.random() < 0.3): 10,
        lambda p: machine.start([pick([None, None, 2, 4])] * 2): 16,
        end_attempt: 20,
        lambda p: machine.let_time_pass(): 8,
        lambda p: machine.commit(p, pick([4000, 4000, 4000, 8, 24, 40])): 4,
        lambda p: machine.revoke_and_get_back(p, chance.random() < 0.7): 1,
        lambda p: machine.crash(): 0.3,
        lambda p: machine.compact_a_record_that_is_not_in_memory(p, -pick(range(30))): seed % 2,
    }
    machine.begin(setup, new(12))
    for action in chance.choices(list(actions), list(actions.values()), k=steps):
        action(PARTITIONS[chance.random() < 0.2])
        machine.nothing_counts_as_finished_that_is_not()
        machine.counters_are_true()
    machine.everything_can_finish()
    return machine.seen


def narrow_headroom(pending, running, window_end, budget):
    """As if the map had room to list ten records."""
    assert pending[0].offset < window_end
    return max(0, 10 - len(pending))


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr("pabal.consumer.tenant_queue._MIN_READY", 2)
    monkeypatch.setattr("pabal.consumer.work._SHALLOW_KEY", 1)
    monkeypatch.setattr("pabal.consumer.work.safe_span", lambda budget: 8)
    monkeypatch.setattr("pabal.consumer.work.headroom", narrow_headroom)


def test_no_record_is_skipped_no_key_overlaps_and_no_counter_leaks():
    explore(150)


@pytest.mark.parametrize("setup", SETUPS)
def test_the_same_holds_while_backlogs_come_and_go(setup):
    seen = sum((walk(setup, seed) for seed in range(SEEDS)), Counter())
    kinds = {BacklogKind.KAFKA_KEY}
    if "fairness" in SETUPS[setup]:
        kinds = {BacklogKind.TENANT, BacklogKind.KEY_OF_TENANT}
    assert seen.keys() == {"evicted", "reloaded", *kinds}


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

    def leaky(scheduler, queue, batch, again):
        honest(scheduler, queue, batch, again)
        scheduler.running += queue.buffer.lost

    monkeypatch.setattr(Scheduler, "settle", leaky)


def leave_loaded_records_out_of_the_map(monkeypatch):
    honest = Backlog.to_stored
    monkeypatch.setattr(Backlog, "to_stored", lambda backlog, loaded: honest(backlog, ()))


def let_new_records_overtake_a_backlog(monkeypatch):
    monkeypatch.setattr(Backlog, "offer", lambda backlog, record: True)


def cover_a_tenants_finished_records(monkeypatch):
    honest = TenantQueue.finish

    def forgetful(queue, record, follower_ran):
        honest(queue, record, follower_ran)
        queue._highest_finished = -1

    monkeypatch.setattr(TenantQueue, "finish", forgetful)


@pytest.mark.parametrize(
    "plant",
    [
        shift_the_map_by_one,
        forget_handlers_of_the_last_assignment,
        keep_the_slot_of_a_late_result,
        leave_loaded_records_out_of_the_map,
        let_new_records_overtake_a_backlog,
        cover_a_tenants_finished_records,
    ],
)
def test_a_planted_fault_is_caught(monkeypatch, plant):
    plant(monkeypatch)
    with pytest.raises(AssertionError):
        [walk("fair", seed) for seed in range(200)]  # it stops at the first
