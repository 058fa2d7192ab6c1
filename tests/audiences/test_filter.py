"""Audience filters: their parser, and their SQL against a plain reference."""

import json
import operator
import random

import msgspec
import pytest

from pabal.audiences.rules import Audience
from pabal.audiences.store import AudienceStore
from pabal.bulk_users.api import parse_filter
from pabal.domain.messages import InvalidField
from tests.support.users import import_users

NAMES = ["city", "나이", "a.b c"]
VALUES = [
    True,
    False,
    0,
    1,
    1.0,
    -1,
    2.5,
    2**53,
    2**53 - 1,
    "1",
    "true",
    "",
    "a",
    "B",
    "서울",
    "%'\\",
]
LOCALES = ["en", "en-GB", "eng", "ko", "zh-Hant-TW", "zh-Hant"]
COMPARE = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


def kind_of(value):
    return float if type(value) is int else type(value)


def listed(given):
    return given if isinstance(given, list) else [given]


def meets(value, condition):
    bounds = condition.items() if isinstance(condition, dict) else None
    if bounds:
        return all(kind_of(value) is kind_of(at) and COMPARE[how](value, at) for how, at in bounds)
    return any(kind_of(value) is kind_of(one) and value == one for one in listed(condition))


def belongs(user, audience):
    conditions, locale = audience.get("attributes", {}), f"{user.get('locale')}-"
    kinds = {kind for device in user["devices"] for kind in device}
    return (
        all(meets(user.get("attributes", {}).get(n), c) for n, c in conditions.items())
        and (
            "locale" not in audience
            or any(locale.startswith(f"{t}-") for t in listed(audience["locale"]))
        )
        and ("platform" not in audience or bool(kinds & {*listed(audience["platform"])}))
    )


def random_audience(rng):
    def some(choices):
        return (
            rng.choice(choices) if rng.random() < 0.5 else rng.choices(choices, k=rng.randint(1, 5))
        )

    def condition():
        if rng.random() < 0.5:
            return some(VALUES)
        kind = rng.choice([float, str])
        bounds = [value for value in VALUES if kind_of(value) is kind]
        return {how: rng.choice(bounds) for how in rng.sample(list(COMPARE), rng.randint(1, 2))}

    whole = {
        "attributes": {name: condition() for name in rng.sample(NAMES, rng.randint(0, 2))},
        "locale": some(LOCALES),
        "platform": some(["fcm", "apns"]),
    }
    return {name: part for name, part in whole.items() if rng.random() < 0.5}


async def members(store, audience, size):
    found, cursor, audiences = [], None, AudienceStore(store.database)
    while window := await audiences.window("default", audience, cursor, size):
        found, cursor = found + [member.user for member in window.members], window.cursor
    return found


async def test_the_database_selects_whom_a_plain_reference_does(store):
    rng = random.Random(18)
    users = [
        {
            "user": f"u{n}",
            "locale": rng.choice([None, *LOCALES]),
            "attributes": {
                name: rng.choice(VALUES) for name in rng.sample(NAMES, rng.randint(0, 3))
            },
            "devices": rng.sample([{"fcm": f"t{n}"}, {"apns": f"{n:064x}"}], rng.randint(0, 2)),
        }
        for n in range(150)
    ]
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
