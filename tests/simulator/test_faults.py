"""Faults as a client sees them on the wire, and as the record tells of them."""

import json
import time

import pytest
from hyperframe.frame import RstStreamFrame, SettingsFrame, WindowUpdateFrame

from pabal.simulator import Fate, faults
from pabal.simulator.apns import ApnsRules
from pabal.simulator.credentials import BUNDLE_ID
from pabal.simulator.messages import MAX_BODY
from pabal.simulator.responder import PushResponder
from pabal.simulator.vendor import ConnectionState
from tests.simulator.peer import (
    DEVICE,
    Peer,
    apns_request,
    fcm_request,
    provider_token,
    token_request,
)
from tests.support.waiting import until

INTERNAL_ERROR, REFUSED_STREAM, CANCEL = 2, 7, 8


@pytest.fixture
async def connect(credentials):
    peers = []

    async def connect(simulator, protocol="h2"):
        peers.append(await Peer.connect(simulator.port, credentials.ca_file, protocol))
        return peers[-1]

    yield connect
    for peer in peers:
        if not peer.closed:
            peer.transport.abort()
    await until(lambda: all(peer.closed for peer in peers))


@pytest.fixture
def push(credentials):
    return apns_request(provider_token(credentials))


@pytest.fixture
def apns(simulators):
    return simulators.apns


@pytest.fixture
async def peer(apns, connect, push):
    """A connection to APNs that has had its first answer, on stream 1."""
    peer = await connect(apns)
    await ask(peer, push)
    return peer


async def ask(peer, *requests):
    replies = peer.send(*requests)
    await until(lambda: all(reply.ended for reply in replies))
    return replies


async def sign_in(peer, credentials):
    (reply,) = await ask(peer, token_request(credentials.service_account_key))
    return json.loads(reply.body)


def fates(simulator):
    return [push.fate for push in simulator.received[1:]]


async def test_a_request_is_recorded_with_its_answer_and_without_its_credentials(apns, peer):
    (push,) = apns.received
    assert (push.vendor, push.token, push.connection, push.stream) == ("apns", DEVICE, 1, 1)
    assert (push.headers, push.payload) == ({"apns-topic": BUNDLE_ID}, {"aps": {"alert": "hi"}})
    assert (push.fate, push.status, push.reason) == (Fate.ANSWERED, 200, None)
    assert (apns.counts.received, apns.counts.accepted, apns.counts.connections) == (1, 1, 1)


async def test_apns_does_not_speak_http_1(apns, connect):
    peer = await connect(apns, "http/1.1")
    await until(lambda: peer.closed)
    assert not peer.stream_limits


async def test_apns_allows_one_stream_until_a_valid_request(apns, connect, push):
    peer = await connect(apns)
    await ask(peer, apns_request("bearer junk"))
    assert peer.stream_limits == [1]
    replies = await ask(peer, push, push, push)
    assert [reply.reset for reply in replies] == [None, REFUSED_STREAM, REFUSED_STREAM]
    assert peer.stream_limits == [1, 1000]
    assert {reply.status for reply in await ask(peer, *[push] * 600)} == {200}
    assert apns.counts.overruns == 2


async def test_the_stream_limit_changes_mid_connection(apns, peer, push):
    for limit, refusals in [(2, 1), (0, 3)]:
        apns.inject(faults.StreamLimit(limit))
        await until(lambda: peer.stream_limits[-1] == limit)  # noqa: B023
        replies = await ask(peer, push, push, push)
        assert [reply.reset for reply in replies].count(REFUSED_STREAM) == refusals
    apns.heal()
    assert [reply.status for reply in await ask(peer, push, push, push)] == [200] * 3


async def test_fcm_answers_an_overrun_with_goaway(simulators, connect, credentials):
    peer = await connect(simulators.fcm)
    push = fcm_request((await sign_in(peer, credentials))["access_token"])
    replies = peer.send(*[push] * 102)
    await until(lambda: replies[99].ended)
    assert peer.goaways == [(201, 1, b"exceeded_max_concurrent_streams")]
    assert [push.status for push in simulators.fcm.received] == [200] * 100 + [None] * 2


async def test_latency_delays_the_answer(apns, peer, push):
    apns.inject(faults.Latency(0.05, jitter=0.02))
    started = time.monotonic()
    await ask(peer, push)
    assert time.monotonic() - started >= 0.045


async def test_a_hung_stream_holds_up_no_other(apns, peer, push):
    apns.inject(faults.Hang(count=1))
    (hung,) = peer.send(push)
    await ask(peer, push)
    assert not hung.ended
    assert fates(apns) == [Fate.HUNG, Fate.ANSWERED]


async def test_a_request_that_the_client_cancels_or_leaves_is_abandoned(apns, peer, push):
    apns.inject(faults.Latency(60))
    peer.send(push, push)
    peer.write(RstStreamFrame(3, CANCEL))
    await until(lambda: fates(apns) == [Fate.ABANDONED, Fate.PENDING])
    peer.transport.abort()
    await until(lambda: fates(apns) == [Fate.ABANDONED] * 2)


async def test_forced_answers_strike_in_the_order_injected(apns, peer, push):
    apns.inject(faults.Throttle(retry_after=7, count=1))
    apns.inject(faults.Throttle(count=1))
    apns.inject(faults.Answer(503, "Shutdown", count=1))
    apns.inject(faults.Answer(502, html="<h1>Bad Gateway</h1>"))
    replies = await ask(peer, *[push] * 4)
    assert [(reply.status, reply.headers.get("retry-after"), reply.body) for reply in replies] == [
        (429, "7", b'{"reason":"TooManyRequests"}'),
        (429, None, b'{"reason":"TooManyRequests"}'),
        (503, None, b'{"reason":"Shutdown"}'),
        (502, None, b"<h1>Bad Gateway</h1>"),
    ]
    apns.heal()
    assert (await ask(peer, push))[0].status == 200


async def test_a_long_answer_waits_for_flow_control(apns, peer, push):
    apns.inject(faults.Answer(502, html="x" * 70_000))
    (reply,) = peer.send(push)
    await until(lambda: len(reply.body) == 65_535)
    peer.write(WindowUpdateFrame(0, 10_000))
    peer.write(SettingsFrame(settings={SettingsFrame.INITIAL_WINDOW_SIZE: 80_000}))
    await until(lambda: reply.ended)
    assert len(reply.body) == 70_000


async def test_a_huge_body_is_refused(peer, push):
    push.body = b" " * MAX_BODY
    assert (await ask(peer, push))[0].status == 413


@pytest.mark.parametrize(
    ("refused", "code", "fate"),
    [(False, INTERNAL_ERROR, Fate.RESET), (True, REFUSED_STREAM, Fate.UNPROCESSED)],
)
async def test_a_stream_is_reset(apns, peer, push, refused, code, fate):
    apns.inject(faults.ResetStream(refused, count=1))
    assert [reply.reset for reply in await ask(peer, push, push)] == [code, None]
    assert fates(apns) == [fate, Fate.ANSWERED]


async def test_goaway_lets_lower_streams_finish_and_then_closes(apns, peer, push):
    apns.inject(faults.Latency(0.05))
    apns.inject(faults.GoAway(last_stream_id=3))
    lower, higher = peer.send(push, push)
    await until(lambda: peer.closed)
    assert peer.goaways == [(3, 0, b'{"reason":"Shutdown"}')]
    assert (lower.status, higher.ended) == (200, False)
    assert fates(apns) == [Fate.ANSWERED, Fate.UNPROCESSED]


@pytest.mark.parametrize(("processed", "last"), [(False, 3), (True, 5)])
async def test_goaway_on_reading_a_chosen_request(apns, peer, push, processed, last):
    apns.inject(faults.GoAwayAfterReading(processed, tokens={"cd"}))
    first, *_ = peer.send(push, apns_request(push.headers["authorization"], device="cd"), push)
    await until(lambda: first.ended and len(fates(apns)) == 3)
    assert peer.goaways[0][0] == last
    chosen = Fate.ANSWERED if processed else Fate.UNPROCESSED
    assert fates(apns) == [Fate.ANSWERED, chosen, Fate.UNPROCESSED]


async def test_a_connection_is_dropped_just_after_a_request_is_read(apns, peer, push):
    apns.inject(faults.DropAfterReading(count=1))
    (reply,) = peer.send(push)
    await until(lambda: peer.closed)
    assert (reply.ended, fates(apns)) == (False, [Fate.DROPPED])


async def test_dropping_connections_loses_what_was_in_flight(apns, peer, push):
    apns.inject(faults.Latency(60))
    peer.send(push)
    await until(lambda: fates(apns))
    apns.inject(faults.DropConnections())
    await until(lambda: peer.closed)
    assert fates(apns) == [Fate.DROPPED]


async def test_a_silent_connection_swallows_requests_while_a_new_one_works(
    apns, peer, push, connect
):
    apns.inject(faults.Silence())
    (swallowed,) = peer.send(push)
    await until(lambda: fates(apns))
    await ask(await connect(apns), push)
    assert (swallowed.ended, peer.closed) == (False, False)
    assert fates(apns) == [Fate.HUNG, Fate.ANSWERED]


async def test_the_token_endpoint_fails_hangs_and_heals(simulators, connect, credentials):
    fcm = simulators.fcm
    peer = await connect(fcm)
    fcm.inject(faults.FailTokenEndpoint(hang=True, count=1))
    fcm.inject(faults.FailTokenEndpoint(400, "invalid_grant"))
    (hung,) = peer.send(token_request(credentials.service_account_key))
    assert (await sign_in(peer, credentials))["error"] == "invalid_grant"
    fcm.heal()
    fcm.inject(faults.AccessTokenLife(5))
    assert (await sign_in(peer, credentials))["expires_in"] == 5
    assert (hung.ended, fcm.counts.token_exchanges, fcm.received) == (False, 3, [])


async def test_a_fault_that_makes_no_sense_is_refused(apns):
    with pytest.raises(ValueError, match="share"):
        apns.inject(faults.Hang(share=10))
    with pytest.raises(ValueError, match="apns has no token endpoint"):
        apns.inject(faults.FailTokenEndpoint())


def test_a_seed_decides_which_share_is_struck(credentials, push):
    def struck(seed):
        responder = PushResponder(ApnsRules(credentials), seed)
        responder.send_faults.add(faults.Hang(share=0.1))
        return [
            n
            for n in range(1000)
            if responder.plan(push, ConnectionState(), time.time()).connection_fault
        ]

    assert struck(1) == struck(1) != struck(2)
    assert 60 < len(struck(1)) < 140


def test_a_full_record_counts_what_it_forgets(credentials, push, caplog):
    responder = PushResponder(ApnsRules(credentials), keep=100)
    for at in range(250):
        responder.plan(push, ConnectionState(), at)
    record = responder.record
    assert len(record.received) <= 100
    assert [push.at for push in record.received] == list(range(record.counts.forgotten, 250))
    assert "record is full" in caplog.text
