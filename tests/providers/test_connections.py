"""The transport, through both adapters, judged by what the simulators received."""

import asyncio
import socket
import time

import pytest
import trustme

from pabal.domain.outcomes import Verdict
from pabal.providers.apns import provider as apns_provider
from pabal.providers.http import connection, transport
from pabal.simulator import Fate, faults
from tests.providers.deliveries import LONG, delivery, start, tally
from tests.support.services import free_port
from tests.support.waiting import until

only_apns = pytest.mark.parametrize("kind", ["apns"])
"""For what does not depend on the vendor; this one needs no connection for signing in."""


@pytest.fixture
def pass_time_limits(monkeypatch):
    """Makes the APNs sends under way overdue. A short limit could end one before it left."""

    def skip():
        for module in (apns_provider, connection, transport):
            monkeypatch.setattr(module, "monotonic", lambda: time.monotonic() + LONG)

    return skip


async def hang(provider, vendor, count):
    """Leaves `count` sends unanswered on a connection that has proved itself."""
    assert tally(await start(provider, 1)) == {"sent": 1}
    before = vendor.counts.received
    vendor.inject(faults.Hang(count=count))
    sends = start(provider, count)
    await until(lambda: vendor.counts.received == before + count)
    return sends


async def test_a_cold_burst_all_goes_out_within_the_stream_limit(provider, vendor):
    vendor.inject(faults.Latency(0.1))
    assert tally(await start(provider, 2000)) == {"sent": 2000}
    assert vendor.counts.accepted == 2000
    assert vendor.counts.overruns == 0
    assert len({push.connection for push in vendor.received}) >= 15


@only_apns
async def test_a_connection_carries_one_request_first_and_then_a_hundred_at_most(provider, vendor):
    vendor.inject(faults.Latency(0.05))
    await start(provider, 450)
    for number in {push.connection for push in vendor.received}:
        first, *rest = pushes = [push for push in vendor.received if push.connection == number]
        assert all(push.at >= first.ended_at for push in rest)
        assert all(sum(p.at <= push.at < p.ended_at for p in pushes) <= 100 for push in pushes)


async def test_a_light_load_keeps_to_one_connection(provider, vendor):
    for _ in range(5):
        assert tally(await start(provider, 20)) == {"sent": 20}
    assert len({push.connection for push in vendor.received}) == 1


@pytest.mark.parametrize("streams", [1, 7])
async def test_a_low_stream_limit_neither_fails_nor_starves(provider, vendor, streams):
    vendor.inject(faults.StreamLimit(streams))
    vendor.inject(faults.Latency(0.05))
    assert tally(await start(provider, 300)) == {"sent": 300}
    assert vendor.counts.overruns == 0


@only_apns
async def test_a_limit_that_drops_to_one_and_returns_is_followed(provider, vendor):
    vendor.inject(faults.Latency(0.05))
    await start(provider, 50)
    vendor.inject(faults.StreamLimit(1))
    await start(provider, 1)
    assert tally(await start(provider, 50)) == {"sent": 50}
    vendor.heal()

    async def fits_one_connection():
        await start(provider, 50)
        return len({push.connection for push in vendor.received[-50:]}) == 1

    await until(fits_one_connection)


@only_apns
async def test_streams_that_cross_a_lowered_limit_are_known_not_to_be_sent(provider, vendor):
    vendor.inject(faults.Latency(0.02))
    sends = start(provider, 600)
    await until(lambda: vendor.counts.accepted)
    vendor.inject(faults.StreamLimit(1))
    outcomes = tally(await sends)
    assert set(outcomes) <= {"sent", "refused_stream"}
    assert outcomes["sent"] == vendor.counts.accepted


@only_apns
async def test_bad_tokens_do_not_starve_good_ones(provider, vendor):
    tokens = {f"{n:04x}" for n in range(100)}
    vendor.inject(faults.Answer(400, "BadDeviceToken", tokens=tokens))
    bad = [provider.send(delivery(address=token), LONG) for token in tokens]
    refused, sent = await asyncio.gather(asyncio.gather(*bad), start(provider, 100))
    assert (tally(refused), tally(sent)) == ({"BadDeviceToken": 100}, {"sent": 100})


@pytest.mark.parametrize(
    ("fault", "verdict", "code"),
    [
        (faults.ResetStream(count=1, refused=True), Verdict.RETRY, "refused_stream"),
        (faults.GoAwayAfterReading(count=1), Verdict.RETRY, "refused_stream"),
        (faults.GoAwayAfterReading(count=1, processed=True), Verdict.SENT, None),
        (faults.ResetStream(count=1), Verdict.UNKNOWN, "stream_reset"),
        (faults.DropAfterReading(count=1), Verdict.UNKNOWN, "connection_lost"),
    ],
)
@pytest.mark.parametrize("earlier", [0, 3])
@only_apns
async def test_what_never_took_effect_is_told_from_what_may_have(
    provider, vendor, earlier, fault, verdict, code
):
    await start(provider, earlier)
    vendor.inject(fault)
    (outcome,) = await start(provider, 1)
    assert (outcome.verdict, outcome.code) == (verdict, code)
    assert tally(await start(provider, 5)) == {"sent": 5}
    assert vendor.counts.received == earlier + 6


async def test_goaway_lets_earlier_streams_finish_while_new_requests_go_elsewhere(provider, vendor):
    hung = await hang(provider, vendor, 10)
    vendor.inject(faults.GoAway(last_stream_id=vendor.received[-5].stream))

    async def all_sent():
        return tally(await start(provider, 10)) == {"sent": 10}

    await until(all_sent)
    assert not hung.done()
    vendor.inject(faults.DropConnections())
    assert tally(await hung) == {"refused_stream": 4, "connection_lost": 6}


async def test_a_dropped_connection_is_unknown_for_all_its_streams(provider, vendor):
    hung = await hang(provider, vendor, 50)
    vendor.inject(faults.DropConnections())
    assert {(o.verdict, o.code) for o in await hung} == {(Verdict.UNKNOWN, "connection_lost")}
    assert tally(await start(provider, 50)) == {"sent": 50}


async def test_a_connection_dropped_while_idle_costs_nothing(provider, vendor):
    await start(provider, 5)
    vendor.inject(faults.DropConnections())
    await until(lambda: not vendor.open_connections)
    assert tally(await start(provider, 5)) == {"sent": 5}


async def test_under_mixed_faults_every_outcome_agrees_with_the_vendor(provider, vendor):
    vendor.inject(faults.Latency(0.005, jitter=0.02))
    vendor.inject(faults.DropAfterReading(share=0.003))
    vendor.inject(faults.GoAwayAfterReading(share=0.003))
    vendor.inject(faults.ResetStream(share=0.003, refused=True))
    vendor.inject(faults.ResetStream(share=0.003))
    deliveries = [delivery() for _ in range(2000)]
    outcomes = await asyncio.gather(*(provider.send(each, LONG) for each in deliveries))
    fates = {push.token: push.fate for push in vendor.received}
    seen = {(o.verdict, fates.get(d.address)) for d, o in zip(deliveries, outcomes, strict=True)}
    assert {fate for verdict, fate in seen if verdict is Verdict.SENT} == {Fate.ANSWERED}
    assert {fate for verdict, fate in seen if verdict is Verdict.RETRY} <= {Fate.UNPROCESSED, None}
    assert {verdict for verdict, _ in seen} == {Verdict.SENT, Verdict.RETRY, Verdict.UNKNOWN}


@only_apns
async def test_hung_calls_are_cut_off_and_leave_a_healthy_connection_alone(
    provider, vendor, pass_time_limits
):
    hung = await hang(provider, vendor, 3)
    assert tally(await start(provider, 10)) == {"sent": 10}
    pass_time_limits()
    while not hung.done():
        assert tally(await start(provider, 10)) == {"sent": 10}
    assert {(o.verdict, o.code) for o in await hung} == {(Verdict.UNKNOWN, "timeout")}
    await start(provider, 10)
    assert vendor.counts.connections == 1


@only_apns
async def test_a_hung_first_request_does_not_hold_up_those_behind_it(provider, vendor):
    vendor.inject(faults.Hang(count=1))
    first = start(provider, 1)
    assert tally(await start(provider, 20)) == {"sent": 20}
    assert not first.done()


@only_apns
async def test_a_silent_connection_is_shunned_long_before_its_streams_time_out(provider, vendor):
    await start(provider, 1)
    vendor.inject(faults.Silence())
    sends = []

    def one_got_through():
        sends.append(start(provider, 1))
        return vendor.counts.accepted > 1

    await until(lambda: asyncio.sleep(0.05, one_got_through()))
    assert not sends[0].done()
    assert sum(push.fate is Fate.HUNG for push in vendor.received) < 50
    assert tally(await start(provider, 200)) == {"sent": 200}


@only_apns
async def test_a_silent_connection_is_closed_once_its_streams_have_ended(
    provider, vendor, pass_time_limits
):
    await start(provider, 1)
    vendor.inject(faults.Silence())
    swallowed = start(provider, 5)
    await until(lambda: vendor.counts.received == 6)
    pass_time_limits()
    assert tally(await swallowed) == {"timeout": 5}
    await until(lambda: not vendor.open_connections)
    assert tally(await start(provider, 5)) == {"sent": 5}


@only_apns
async def test_a_request_that_only_queued_is_known_not_to_be_sent(provider, vendor):
    vendor.inject(faults.Hang())
    first = start(provider, 1)
    await until(lambda: vendor.received)
    queued = await start(provider, 5, time_limit=0.1)
    assert {(o.verdict, o.code) for o in queued} == {(Verdict.RETRY, "queue_timeout")}
    await provider.close()
    assert [outcome.verdict for outcome in await first] == [Verdict.UNKNOWN]
    assert [outcome.verdict for outcome in await start(provider, 1)] == [Verdict.RETRY]
    assert vendor.counts.received == 1


@pytest.mark.parametrize("life", [-1, 60])
async def test_no_request_leaves_after_its_expiry(provider, vendor, life, monkeypatch):
    vendor.inject(faults.Latency(0.3))
    first = start(provider, 1)
    await until(lambda: vendor.received)
    if life < 0:
        await first
    send = asyncio.create_task(provider.send(delivery(expires_at=time.time() + life), LONG))
    await asyncio.sleep(0)  # It is queued, and has not left.
    for module in (connection, transport):
        monkeypatch.setattr(module, "time", lambda: time.time() + max(life, 0))
    outcome = await send
    assert (outcome.verdict, outcome.code) == (Verdict.RETRY, "expired_before_sending")
    await first
    assert tally(await start(provider, 1)) == {"sent": 1}
    assert [push.connection for push in vendor.received] == [vendor.received[0].connection] * 2


@only_apns
async def test_a_cancelled_send_does_not_leave(provider, vendor):
    await start(provider, 1)
    send = asyncio.create_task(provider.send(delivery(), LONG))
    asyncio.get_running_loop().call_soon(send.cancel)
    await asyncio.wait([send])
    assert tally(await start(provider, 1)) == {"sent": 1}
    assert vendor.counts.received == 2


@only_apns
async def test_idle_connections_are_closed(provider, vendor, monkeypatch):
    monkeypatch.setattr(transport, "IDLE_LIMIT", 0.2)
    await start(provider, 300)
    await until(lambda: not vendor.open_connections)
    assert tally(await start(provider, 1)) == {"sent": 1}


async def test_a_server_that_is_down_is_a_retry(make_provider, kind):
    provider = make_provider(kind, url=f"https://127.0.0.1:{free_port()}")
    outcomes = await start(provider, 500)
    assert {(o.verdict, o.code) for o in outcomes} == {(Verdict.RETRY, "connect_failed")}


async def test_a_handshake_that_never_ends_is_a_retry(make_provider):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        provider = make_provider("apns", url=f"https://127.0.0.1:{mute.getsockname()[1]}")
        (outcome,) = await start(provider, 1, time_limit=0.3)
    assert (outcome.verdict, outcome.code) == (Verdict.RETRY, "connect_timeout")


@pytest.mark.parametrize("bundle", ["certifi", "another"])
async def test_an_untrusted_server_gets_nothing(make_provider, kind, vendor, tmp_path, bundle):
    trustme.CA().cert_pem.write_to_path(other := str(tmp_path / "ca.pem"))
    provider = make_provider(kind, ca_file=other if bundle == "another" else None)
    (outcome,) = set(await start(provider, 50))
    assert outcome.verdict is Verdict.RETRY
    assert outcome.code.endswith("untrusted_certificate")
    assert (vendor.counts.received, vendor.counts.token_exchanges) == (0, 0)
