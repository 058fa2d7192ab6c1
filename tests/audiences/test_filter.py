"""Audience filters: their parser, and their SQL against a plain reference."""

import json
import random

import msgspec
import pytest

from pabal.audiences.rules import Audience
from pabal.bulk_users.api import parse_filter
from pabal.domain.messages import InvalidField
from tests.audiences.reference import belongs, members, random_audience, random_users
from tests.support.users import import_users


async def test_the_database_selects_whom_a_plain_reference_does(store):
    rng = random.Random(18)
    users = random_users(rng)
    assert not await import_users(store, users)
    await import_users(store, users[:50], app="shop")
    for n in range(8):  # As 0.1.1 stored most users: with devices and no profile.
        users.append({"user": f"bare{n // 2}", "devices": [{"fcm": f"bare{n}"}]})
        await store.devices.register("default", users[-1]["user"], "fcm", f"bare{n}", 1)
    sizes = set()
    for audience in [{}, *(random_audience(rng) for _ in range(60))]:
        expected = sorted({user["user"] for user in users if belongs(user, audience)})
        found = await members(store, msgspec.convert(audience, Audience), rng.choice([70, 500]))
        assert sorted(found) == expected, audience
        sizes.add(len(found))
    assert len(sizes) > 15
    assert len(await members(store, Audience(), size=3)) == 154


def test_a_damaged_filter_is_refused_by_name_or_is_still_a_filter():
    rng, outcomes = random.Random(18), set()
    junk = [
        "null",
        "[]",
        "{}",
        '"',
        "1e999",
        "\\u0000",
        "\\ud800",
        "[" * 3000,
        "NaN",
        ",",
        "\udc80",
    ]
    for _ in range(2000):
        text = json.dumps(random_audience(rng))
        start = rng.randrange(len(text))
        text = text[:start] + rng.choice(["", *junk]) + text[start + rng.randrange(8) :]
        try:
            outcomes.add(type(parse_filter(text)))
        except InvalidField as error:
            outcomes.add(error.field.split(".")[0])
    assert outcomes == {Audience, "filter"}


@pytest.mark.parametrize(
    "audience",
    [
        {"city": "Seoul"},
        {"locale": None},
        {"platform": []},
        {"attributes": {"city": None}},
        {"attributes": {"age": {}}},
        {"attributes": {"age": {"gte": 1, "lt": "9"}}},
        {"attributes": {'a"b': 1}},
        {"attributes": {f"a{n}": 1 for n in range(21)}},
    ],
)
def test_a_mistake_never_widens_an_audience(audience):
    with pytest.raises(InvalidField):
        parse_filter(json.dumps(audience))
