"""How sends share requests, whoever the vendor is."""

import asyncio

import pytest

from pabal.domain.outcomes import Outcome, Verdict
from pabal.providers import request_batcher
from pabal.providers.http import exchange
from pabal.providers.request_batcher import RequestBatcher
from tests.providers.korean.samples import LONG, delivery
from tests.support.waiting import until

SENT = Outcome(Verdict.SENT)
INVALID = Outcome(Verdict.PERMANENT, "invalid")


class Desk:
    """Notes each call's tickets, and answers with `answer`."""

    def __init__(self):
        self.calls = []
        self.gatherer = RequestBatcher(self.call)
        self.released = asyncio.Event()
        self.answer = lambda tickets: [SENT] * len(tickets)

    async def call(self, shared, batch):
        tickets = [member.ticket for member in batch.members]
        self.calls.append(tickets)
        if shared == "hung":
            await self.released.wait()
        return self.answer(tickets)

    def send(self, ticket, shared="same", size=2, time_limit=LONG, ttl=600):
        return self.gatherer.send(shared, ticket, delivery(ttl=ttl), b"1" * size, time_limit)


@pytest.fixture
async def desk():
    desk = Desk()
    yield desk
    desk.released.set()
    await desk.gatherer.close()


async def test_a_lone_send_does_not_linger(desk, monkeypatch):
    monkeypatch.setattr(request_batcher, "LINGER", 3600)
    async with asyncio.timeout(LONG):
        assert await desk.send("a") == await desk.send("b") == SENT


async def test_sends_linger_beside_a_hung_request_and_do_not_wait_for_it(desk, monkeypatch):
    monkeypatch.setattr(request_batcher, "LINGER", 0.2)
    hung = desk.send("a", "hung")
    await until(lambda: desk.calls)
    first = desk.send("b")
    await asyncio.sleep(0)
    assert await asyncio.gather(first, desk.send("c")) == [SENT, SENT]
    assert desk.calls == [["a"], ["b", "c"]]
    assert not hung.done()


async def test_only_like_sends_share_a_request(desk):
    await asyncio.gather(
        desk.send("a"), desk.send("b", "other"), desk.send("c", time_limit=5), desk.send("d")
    )
    assert desk.calls == [["a", "d"], ["b"], ["c"]]


@pytest.mark.parametrize(("count", "size", "sizes"), [(1001, 2, [1000, 1]), (4, 300_000, [3, 1])])
async def test_a_request_is_capped_in_members_and_bytes(desk, count, size, sizes):
    await asyncio.gather(*(desk.send(str(number), size=size) for number in range(count)))
    assert list(map(len, desk.calls)) == sizes


async def test_the_expired_and_the_cancelled_are_left_out(desk):
    desk.send("cancelled").cancel()
    outcomes = await asyncio.gather(desk.send("expired", ttl=-1), desk.send("live"))
    assert outcomes == [exchange.EXPIRED, SENT]
    assert desk.calls == [["live"]]


async def test_a_member_that_fails_the_request_is_singled_out(desk):
    desk.answer = lambda tickets: INVALID if "37" in tickets else [SENT] * len(tickets)
    outcomes = await asyncio.gather(*(desk.send(str(number)) for number in range(64)))
    assert outcomes == [SENT] * 37 + [INVALID] + [SENT] * 26
    accepted = [ticket for call in desk.calls if "37" not in call for ticket in call]
    assert len(accepted) == 63
    assert len(desk.calls) == 13


async def test_with_no_time_to_single_it_out_nobody_is_blamed(desk):
    desk.answer = lambda _: INVALID
    outcomes = await asyncio.gather(*(desk.send(ticket, time_limit=0) for ticket in "ab"))
    assert {(one.verdict, one.recipient_only) for one in outcomes} == {(Verdict.RETRY, True)}


@pytest.mark.parametrize("verdict", ["unknown", "retry", "throttle", "account"])
async def test_a_fault_of_the_vendor_is_told_to_all_and_not_resent(desk, verdict):
    fault = Outcome(Verdict(verdict))
    desk.answer = lambda _: fault
    assert await asyncio.gather(desk.send("a"), desk.send("b")) == [fault, fault]
    assert len(desk.calls) == 1


async def test_a_bug_in_an_adapter_leaves_nobody_waiting(desk):
    desk.answer = lambda _: 1 / 0
    assert (await desk.send("a")).verdict is Verdict.UNKNOWN
