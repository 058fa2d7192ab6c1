"""The token parser and the rate limit, with no server."""

import base64
import json
import random
import string
import time

import jwt
import msgspec
import pytest

from pabal.user_tokens.auth import BURST, RATE, UserRateLimiter
from pabal.user_tokens.rules import UserClaims, sign, verify

SECRET = bytes(range(32))
CLAIMS = UserClaims("사용자/17", "shop", "key-1", int(time.time()) + 3600, 12.345678)
PAYLOAD = msgspec.to_builtins(CLAIMS)


def segment(value):
    raw = value if isinstance(value, bytes) else json.dumps(value).encode()
    return base64.urlsafe_b64encode(raw).rstrip(b"=").decode()


@pytest.mark.parametrize("user", ["u", "사용자/17", "😀" * 255])
def test_a_token_gives_back_its_claims(user):
    claims = msgspec.structs.replace(CLAIMS, user=user)
    assert verify(sign(claims, SECRET), SECRET) == claims


@pytest.mark.parametrize(
    "make",
    [
        lambda: sign(CLAIMS, bytes(32)),
        lambda: jwt.encode(PAYLOAD | {"exp": int(time.time()) - 1}, SECRET),
        lambda: jwt.encode({name: PAYLOAD[name] for name in PAYLOAD.keys() - {"exp"}}, SECRET),
        lambda: jwt.encode(PAYLOAD, None, "none"),
        lambda: f"{segment(b'[' * 5000)}.{segment(PAYLOAD)}.",
        lambda: "a" * 1_000_000,
    ],
    ids=["another secret", "expired", "no expiry", "unsigned", "deeply nested", "too long"],
)
def test_any_other_token_is_refused(make):
    assert verify(make(), SECRET) is None


def test_no_mutation_of_a_token_raises_or_changes_its_claims():
    rng, token = random.Random(17), sign(CLAIMS, SECRET)
    values = [None, True, 0, 1e308, "", "none", "HS256", "HS512", "RS256", [], ["b64"], {}, [{}]]

    def spliced():
        start = rng.randrange(len(token))
        junk = "".join(rng.choices(string.printable + "\0é한", k=rng.randrange(4)))
        return token[:start] + junk + token[start + rng.choice([0, 1, 2, 50]) :]

    def with_a_part_replaced():
        parts, place = token.split("."), rng.randrange(3)
        base = [{"alg": "HS256"}, PAYLOAD, {}][place]
        field = rng.choice(["alg", "typ", "kid", "crit", "b64", *PAYLOAD])
        changed = base | {field: rng.choice(values)}
        parts[place] = segment(rng.choice([changed, changed, rng.choice(values), rng.randbytes(9)]))
        return ".".join(parts)

    results = [verify(mutate(), SECRET) for mutate in [spliced, with_a_part_replaced] * 2500]
    assert set(results) <= {None, CLAIMS}
    assert results.count(None) > 4500


def test_each_user_has_a_burst_and_then_a_steady_rate():
    limiter = UserRateLimiter()

    def allowed(now, app="shop", user="u"):
        return sum(not limiter.charge(app, user, now) for _ in range(10 * BURST))

    assert allowed(1000.0) == pytest.approx(BURST, abs=1)
    assert allowed(1001.0) == pytest.approx(RATE, abs=1)
    assert allowed(1001.0, user="v") == allowed(1001.0, app="blog") == pytest.approx(BURST, abs=1)
