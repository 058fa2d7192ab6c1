"""Filing and replaying dead letters, on both databases, with a log that the test can read."""

import asyncio
import itertools
import time
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pabal.dead_letters import job_store
from pabal.dead_letters.parsing import parse_dead_letter
from pabal.dead_letters.replays import ReplayRunner
from pabal.dead_letters.rules import DeadLetterJob, OriginalRecord, Selection
from pabal.domain import ids
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Content, Delivery, Message
from pabal.framework.backends import Backends
from pabal.framework.topics import Topics
from pabal.infra.state.embedded import EmbeddedState
from pabal.log import LogUnavailable, Produce, RecordRefused
from tests.support.store import Store

TOPICS = Topics("p")
SEND = TOPICS.send("bulk", "android")
serials = itertools.count(1)


def delivery(address="token", ttl=600, user="u"):
    now = time.time()
    message_id = ids.message_id(int(now * 1000), next(serials))
    message = Message(1, message_id, "shop", "push", "bulk", "user", user, Content(), now + ttl)
    return message.delivery_to("android", address)


def letter(value, cause="out_of_attempts: android: 503", headers=(), **origin):
    origin = {"cause": cause, "topic": SEND, "partition": 0, "offset": next(serials)} | origin
    headers = [*headers, *((f"pabal.dead.{k}", str(v).encode()) for k, v in origin.items())]
    return arrived(msgspec.json.encode(value) if isinstance(value, Delivery) else value, headers)


def arrived(value, headers, timestamp=-1):
    place = {"partition": 0, "offset": next(serials), "timestamp": timestamp}
    return parse_dead_letter(
        SimpleNamespace(value=value, key=b"k", headers=headers, **place), "p", time.time()
    )


class Office:
    def __init__(self, store, state):
        self.letters, self.state = store.dead_letters, state
        self.sent, self.fault = [], lambda record: None
        self.replays = ReplayRunner(TOPICS, {SEND}, Backends(self, self, state, store.database))

    async def append(self, records):
        for record in records:
            self.fault(record)
            if record.topic == SEND:
                self.sent.append(record)

    async def bury(self, *deliveries, ending=FinalOutcome.OUT_OF_ATTEMPTS):
        await self.letters.add(list(map(letter, deliveries)), keep_for=600)
        await self.state.write_markers(
            [(ids.marker_bucket(d.message.id), d.id, ending.marker, 2e9) for d in deliveries]
        )

    async def start(self, rate=1e6):
        job = DeadLetterJob(
            str(next(serials)), "replay", Selection(), False, rate, "me", time.time(), 0
        )
        await self.letters.jobs.add(job)
        return job

    async def replay(self, **options):
        job = await self.start(**options)
        await self.replays.run()
        return (await self.letters.jobs.get(job.id)).fates

    def deliveries(self):
        return [msgspec.json.decode(record.value, type=Delivery) for record in self.sent]


@pytest.fixture(params=["postgres", "sqlite"])
async def office(request, tmp_path):
    on_postgres = request.param == "postgres"
    url = on_postgres and request.getfixturevalue("postgres_url")
    store = Store(url) if on_postgres else Store.embedded(tmp_path / "store.db")
    state = EmbeddedState(tmp_path / "state.db")
    await store.migrate()
    yield Office(store, state)
    await state.close()
    await store.close()


async def test_only_what_is_alive_and_unsent_goes_and_once_however_often_it_is_filed(office):
    alive, sent_after_a_crash, without_a_mark = delivery(), delivery(), delivery()
    await office.bury(alive, alive, *(delivery(ttl=-1) for _ in range(1100)))
    await office.bury(sent_after_a_crash, ending=FinalOutcome.SENT)
    await office.letters.add([letter(without_a_mark)], keep_for=600)

    fates = await office.replay()
    await office.bury(alive)

    assert fates == {"replayed": 1, "expired": 1100, "got_through": 1, "under_way": 1}
    assert await office.replay() == {"under_way": 1}
    [again] = office.deliveries()
    assert (again.message, again.generation, again.attempts) == (alive.message, 1, 0)
    assert again.id == ids.delivery_id(alive.message.id, "push", "token", 1)
    assert await office.letters.count_since(time.time() - 600) == 1103
    assert await office.letters.count_since(time.time() + 1) == 0


async def test_processes_that_run_several_jobs_at_once_keep_the_rate_and_repeat_nothing(office):
    await office.bury(*(delivery() for _ in range(60)))
    began = time.time()
    for _ in range(2):
        await office.start(rate=50)

    await asyncio.gather(*(office.replays.run() for _ in range(3)))

    assert len(office.sent) == len({each.id for each in office.deliveries()}) == 60
    assert time.time() - began >= (30 - 10) / 50


async def test_a_step_that_is_cut_off_runs_again_with_the_same_deliveries(office, monkeypatch):
    monkeypatch.setattr(job_store, "LEASE", 0)
    await office.bury(delivery(), delivery())
    job = await office.start()

    def fail_after_one(_):
        if office.sent:
            raise LogUnavailable("away")

    office.fault = fail_after_one
    with pytest.raises(LogUnavailable):
        await office.replays.run()
    office.fault = lambda record: None
    await office.replays.run()

    assert (await office.letters.jobs.get(job.id)).fates == {"replayed": 2}
    assert (len(office.sent), len({record.value for record in office.sent})) == (3, 2)


async def test_unreadable_records_go_back_as_they_were_and_a_refused_one_stops_none(office):
    own = [("own", b"\0\xff"), ("own", None)]
    values = b"\xff", None, b"too large"
    await office.letters.add([letter(value, "undecodable: \0", own) for value in values], 600)

    def refuse(record):
        if record.value == b"too large":
            raise RecordRefused("too large")

    office.fault = refuse

    assert await office.replay() == {"replayed": 2, "no_topic": 1}
    assert len(office.sent) == 2
    assert all(Produce(SEND, value, b"k", own) in office.sent for value in values[:2])


async def test_a_stub_says_where_its_record_is_and_is_not_replayed(office):
    stub = letter(None, "undecodable", stub=1)
    assert stub.letter.cause.endswith(f"too large to copy from {SEND}")
    await office.letters.add([stub], 600)
    assert (await office.replay(), office.sent) == ({"no_topic": 1}, [])


async def test_an_erased_persons_letters_are_gone_and_do_not_come_back(office):
    theirs = delivery(user="gone"), delivery(address="their phone")
    other = delivery(user="other\0")
    await office.bury(*theirs, other)

    await office.letters.erase("another app", "other\0", ["token"])
    await office.letters.erase("default", "gone", ["their phone"])
    await office.bury(*theirs)

    assert await office.letters.originals([letter(each).letter for each in theirs]) == {}
    assert await office.replay() == {"replayed": 1}
    assert office.deliveries()[0].message == other.message


async def test_a_job_that_keeps_failing_lets_the_others_run(office):
    jobs, now = office.letters.jobs, time.time()
    await office.start()
    failing = await jobs.claim(now)
    other = await office.start()

    now += job_store.LEASE + 1
    for _ in range(2):
        assert await jobs.claim(now) == other
        await jobs.advance(other, other, {}, now)
    await jobs.cancel(other.id, now)
    assert await jobs.claim(now + 60) == failing


NAMES = st.sampled_from(["cause", "topic", "partition", "offset", "timestamp"])
FACTS = st.none() | st.binary() | st.sampled_from([b"no_vendor", b"p.send.ad.x", b"9" * 30, b"7"])


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.none() | st.binary(), st.dictionaries(NAMES, FACTS), st.integers(-1, 2**63 - 1))
def test_any_junk_is_filed_under_one_cause(value, origin, timestamp):
    headers = [(f"pabal.dead.{name}", fact) for name, fact in origin.items()]

    filed, original, _ = arrived(value, headers, timestamp)

    assert (filed.cause, original) == ("unreadable", OriginalRecord(value, b"k", []))
    assert filed.topic in (None, "p.send.ad.x")
    assert 0 < filed.died_at <= time.time()
    assert (filed.offset or 0) < 2**63
