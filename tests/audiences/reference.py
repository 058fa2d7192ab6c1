"""Random users and audiences, and a plain statement of who belongs to one."""

import operator

from pabal.audiences.store import AudienceStore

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


def random_users(rng):
    return [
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
