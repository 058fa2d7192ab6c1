"""Each bound on a name, address or number in docs/reference/limits.md: at it, and just past."""

import pytest

from tests.support.site import phone, push, text

pytestmark = pytest.mark.asyncio(loop_scope="module")

DAY = 86_400
DEVICE = {"fcm": "token"}


def send(request):
    return "POST", "messages", request


def email(address="a@example.com", **fields):
    request = {"channel": "email", "to": [{"email": address}], "title": "News", "body": "Hi"}
    return send(request | fields)


def address_of(length):
    return "a@" + ("b" * 49 + ".") * 4 + "c" * (length - 202)


def campaign(**fields):
    return "POST", "campaigns", {"channel": "push", "lane": "bulk", "body": "Hi", **fields}


def template(name, **fields):
    return "PUT", f"templates/{name}", {"body": "Hi", **fields}


def key(name="limited", **fields):
    return "POST", "keys", {"name": name, **fields}


def replay(rate):
    return "POST", "dead-letters/replay", {"rate": rate, "dry_run": True}


def consent(**fields):
    return "PUT", "consents", {"to": DEVICE, "channel": "push", "ads": True, **fields}


def weight(number):
    return "PUT", "routes/sms", {"weights": {"solapi": number, "nhn": 1}}


def get(path):
    return "GET", path, None


def own_variables(count):
    return send(push(DEVICE | {"variables": dict.fromkeys(map(str, range(count)), "")}))


BOUNDS = [
    ("ttl", 7 * DAY, 7 * DAY + 1, lambda n: send(push(DEVICE, ttl=n))),
    ("to[0].variables", 1000, 1001, own_variables),
    ("title", 998, 999, lambda n: email(title="x" * n)),
    ("html", 200_000, 200_001, lambda n: email(html="x" * n)),
    ("to[0].user", 255, 256, lambda n: send(push({"user": "x" * n}))),
    ("ordering_key", 255, 256, lambda n: send(push(DEVICE, ordering_key="x" * n))),
    ("name", 255, 256, lambda n: campaign(name="x" * n)),
    ("note", 255, 256, lambda n: ("POST", "holds", {"lane": "ad", "note": "x" * n})),
    ("source", 255, 256, lambda n: consent(source="x" * n)),
    ("to[0].fcm", 1024, 1025, lambda n: send(push({"fcm": "x" * n}))),
    ("to[0].apns", 512, 514, lambda n: send(push({"apns": "a" * n}))),
    ("to[0].email", 64, 65, lambda n: email("x" * n + "@example.com")),
    ("to[0].email", 254, 255, lambda n: email(address_of(n))),
    ("to[0].email", 400, 401, lambda n: email("a@example.com".ljust(n))),
    ("to[0].phone", 400, 401, lambda n: send(text(phone().ljust(n)))),
    ("name", 100, 101, lambda n: template("x" * n)),
    ("alimtalk", 100, 101, lambda n: template("talk", alimtalk={"solapi": "x" * n})),
    ("name", 64, 65, lambda n: key("x" * n)),
    ("rate", 0.001, 0.0009, lambda n: key(rate=n)),
    ("rate", 1_000_000, 1_000_001, lambda n: key(rate=n)),
    ("rate", 0.001, 0.0009, replay),
    ("rate", 1_000_000, 1_000_001, replay),
    ("rate", 0.01, 0.009, lambda n: campaign(rate=n)),
    ("rate", 1_000_000, 1_000_001, lambda n: campaign(rate=n)),
    ("weights", 0, -1, weight),
    ("weights", 1_000_000, 1_000_001, weight),
    ("limit", 1000, 1001, lambda n: get(f"messages?limit={n}")),
    ("limit", 1000, 1001, lambda n: get(f"audit?limit={n}")),
    ("limit", 200, 201, lambda n: get(f"dead-letters?limit={n}")),
    ("since", 1500, 1501, lambda n: get(f"stats?since=0&until={n * 60}&step=60")),
]


async def assert_bound(site, field, at, past, make):
    method, path, body = make(past)
    refused = await site.http.request(method, f"/v1/{path}", json=body)
    assert (refused.status_code, refused.json().get("field")) == (422, field)
    method, path, body = make(at)
    taken = await site.http.request(method, f"/v1/{path}", json=body)
    assert taken.is_success, taken.text


@pytest.mark.parametrize("bound", BOUNDS, ids=lambda bound: f"{bound[0]} {bound[1]}")
async def test_a_field_is_taken_at_its_bound_and_refused_past_it(site, bound):
    await assert_bound(site, *bound)


@pytest.mark.parametrize("slash", ["%2F", "%2f"])
async def test_a_user_id_that_looks_like_anothers_devices_is_read_and_erased(site, slash):
    async def count_devices(user):
        return len((await site.http.get(f"/v1/users/{user}/devices")).json()["items"])

    odd = f"ann{slash}devices"
    await site.register("ann", fcm="anns-token")
    await site.register(odd, fcm="another-token")
    await site.http.put(f"/v1/users/{odd}", json={"time_zone": "UTC"})
    assert (await site.http.get(f"/v1/users/{odd}")).json()["time_zone"] == "UTC"
    assert await count_devices(odd) == 1

    assert (await site.http.delete(f"/v1/users/{odd}")).status_code == 204

    assert (await site.http.get(f"/v1/users/{odd}")).status_code == 404
    assert (await count_devices(odd), await count_devices("ann")) == (0, 1)


async def test_a_keys_grace_is_at_most_90_days(site):
    made = (await site.http.post("/v1/keys", json={"name": "rotated"})).json()
    path = f"keys/{made['id']}/rotate?grace="
    await assert_bound(
        site, "grace", 90 * DAY, 90 * DAY + 1, lambda n: ("POST", f"{path}{n}", None)
    )


async def test_a_callbacks_overlap_is_at_most_30_days(site):
    await site.create_key("called", "send")
    await site.http.put("/v1/callbacks/called", json={"url": site.url})
    path = "callbacks/called/rotate?overlap="
    await assert_bound(
        site, "overlap", 30 * DAY, 30 * DAY + 1, lambda n: ("POST", f"{path}{n}", None)
    )


async def test_nhn_carries_no_alimtalk_whose_id_is_over_20(site):
    for length in (20, 21):
        wording = {"body": "Hi", "alimtalk": {"nhn": "x" * length}}
        await site.http.put(f"/v1/templates/id-{length}", json=wording)
    request = {"channel": "alimtalk", "to": [{"phone": phone()}]}
    await assert_bound(site, "template", 20, 21, lambda n: send(request | {"template": f"id-{n}"}))
