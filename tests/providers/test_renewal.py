"""Access tokens and provider tokens, against the simulators."""

import json
import time

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from pabal.domain.outcomes import Outcome, Verdict
from pabal.providers.apns import provider as apns_provider
from pabal.providers.fcm import provider as fcm_provider
from pabal.providers.fcm import sign_in
from pabal.simulator import faults
from tests.providers.deliveries import start, tally
from tests.providers.keys import pem
from tests.support.waiting import until

fcm = pytest.mark.parametrize("kind", ["fcm"])
apns = pytest.mark.parametrize("kind", ["apns"])


@pytest.fixture
def advance(monkeypatch):
    """Moves on the clock by which FCM's tokens age."""

    def by(seconds):
        for module in (fcm_provider, sign_in):
            monkeypatch.setattr(module, "monotonic", lambda now=module.monotonic: now() + seconds)

    return by


@pytest.fixture
def signed(monkeypatch):
    """Every token that is signed."""
    tokens, encode = [], apns_provider.jwt.encode

    def record(*arguments):
        tokens.append(encode(*arguments))
        return tokens[-1]

    monkeypatch.setattr(apns_provider.jwt, "encode", record)
    return tokens


async def test_an_expired_token_is_renewed_once_for_all(provider, vendor, signed):
    await start(provider, 200)
    for renewals in (1, 2):
        vendor.inject(faults.ExpireCredentials())
        outcomes = await start(provider, 200)
        refused = {(o.verdict, o.retry_after) for o in outcomes if o.verdict is not Verdict.SENT}
        assert refused == {(Verdict.RETRY, 0)}
        assert tally(await start(provider, 200)) == {"sent": 200}
        assert len(signed) == 1 + renewals


@pytest.mark.parametrize(
    ("kind", "answer", "tokens"),
    [
        ("fcm", faults.Answer(401), 2),
        ("apns", faults.Answer(403, "ExpiredProviderToken"), 2),
        ("apns", faults.Answer(403, "UnrelatedKeyIdInToken"), 1),
    ],
)
async def test_a_refusal_that_outlasts_its_cure_is_the_accounts_fault(
    provider, vendor, signed, answer, tokens
):
    vendor.inject(answer)
    verdicts = [(await start(provider, 1))[0].verdict for _ in range(4)]
    assert verdicts == [Verdict.RETRY] + [Verdict.ACCOUNT] * 3
    assert len(signed) == tokens
    vendor.heal()
    assert tally(await start(provider, 1)) == {"sent": 1}


@apns
@pytest.mark.parametrize(
    "answer",
    [
        faults.Answer(403, "UnrelatedKeyIdInToken", count=1),
        faults.Answer(403, "ExpiredProviderToken", count=1),
        faults.Answer(400, "TopicDisallowed", count=1),
        faults.Answer(400, "IdleTimeout", count=1),
        faults.Answer(503, "Shutdown", count=1),
    ],
)
async def test_a_refusal_bound_to_the_connection_gets_a_new_one(provider, vendor, answer):
    vendor.inject(answer)
    await start(provider, 1)
    assert tally(await start(provider, 1)) == {"sent": 1}
    assert [push.connection for push in vendor.received] == [1, 2]


@apns
async def test_a_provider_token_is_rotated_by_its_own_age(provider, vendor, signed, monkeypatch):
    for minutes_ago, tokens in [(55, 1), (6, 1), (4, 2), (0, 2)]:
        monkeypatch.setattr(apns_provider, "time", lambda ago=minutes_ago: time.time() - 60 * ago)
        assert tally(await start(provider, 10)) == {"sent": 10}
        assert len(signed) == tokens


@fcm
async def test_a_bad_apns_key_in_firebase_draws_no_renewal(provider, vendor):
    vendor.inject(faults.Answer(401, "THIRD_PARTY_AUTH_ERROR"))
    for _ in range(2):
        assert await start(provider, 1) == [Outcome(Verdict.ACCOUNT, "THIRD_PARTY_AUTH_ERROR")]
    assert vendor.counts.token_exchanges == 1


@fcm
async def test_renewal_ahead_of_expiry_stalls_no_sender(provider, vendor, advance):
    await start(provider, 1)
    vendor.inject(faults.FailTokenEndpoint(hang=True))
    advance(3000)
    assert tally(await start(provider, 50)) == {"sent": 50}
    await until(lambda: vendor.counts.token_exchanges > 1)
    assert tally(await start(provider, 50)) == {"sent": 50}
    assert vendor.counts.token_exchanges == 2


@fcm
async def test_a_failing_token_endpoint_is_not_hammered(provider, vendor, advance, monkeypatch):
    monkeypatch.setattr(sign_in, "LONGEST_PAUSE", 600)
    vendor.inject(faults.FailTokenEndpoint())
    for exchanges in range(1, 9):
        (outcome,) = set(await start(provider, 20))
        assert (outcome.verdict, outcome.code) == (Verdict.RETRY, "sign_in_temporarily_unavailable")
        assert outcome.retry_after == 2**exchanges / 4
        advance(outcome.retry_after if exchanges < 8 else 0)
    vendor.heal()
    assert await start(provider, 1) == [outcome]
    assert vendor.counts.token_exchanges == 8
    advance(outcome.retry_after)
    assert tally(await start(provider, 1)) == {"sent": 1}


@fcm
async def test_the_time_limit_covers_signing_in(provider, vendor):
    vendor.inject(faults.FailTokenEndpoint(hang=True))
    assert await start(provider, 1, time_limit=0.2) == [Outcome(Verdict.RETRY, "sign_in_timeout")]


async def test_a_revoked_service_account_key_is_the_accounts_fault(
    simulators, make_provider, tmp_path
):
    account = json.loads(simulators.credentials.service_account_file.read_text())
    account["private_key"] = pem(rsa.generate_private_key(65537, 2048))
    (file := tmp_path / "account.json").write_text(json.dumps(account))
    (outcome,) = await start(make_provider("fcm", credentials_file=str(file)), 1)
    assert (outcome.verdict, outcome.code) == (Verdict.ACCOUNT, "sign_in_invalid_grant")
