"""Importing, listing and exporting users through the API, the client and the command."""

import json

import pytest
import pytest_asyncio

from pabal.client import AsyncClient
from tests.support.site import open_site

pytestmark = pytest.mark.asyncio(loop_scope="module")

AT = "2026-01-02T03:04:05.678901Z"
FULL = {
    "user": '\'=김, "a"/b ',
    "phone": "+821020000001",
    "email": "kim@example.com",
    "time_zone": "Asia/Seoul",
    "carrier": "kt",
    "locale": "ko-KR",
    "attributes": {"city": "서울\n", "zip": "007", "n": "7", "age": 31, "vip": False},
    "devices": [{"fcm": "token-1", "registered_at": AT}],
    "consents": [
        {"channel": "sms", "ads": True, "at": AT, "night": True, "source": "form"},
        {
            "channel": "sms",
            "ads": False,
            "at": AT,
            "source": "080",
            "to": {"phone": "+821020000001"},
        },
    ],
    "preferences": {"categories": {"reviews": {"push": False}}},
}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(tmp_path_factory):
    async with open_site(tmp_path_factory.mktemp("site"), 'apps = ["a", "b", "c"]') as site:
        for app in "ab":
            await site.http.put("/v1/categories/reviews", json={"optional": True, "app": app})
        site.key = site.http.headers["authorization"].removeprefix("Bearer ")
        yield site


async def test_bad_items_are_reported_and_the_rest_are_imported(site):
    items = [
        {"user": "import", "locale": "en_gb"},
        {"user": "u1", "phone": "12"},
        {"user": "u2", "devices": [{"fcm": "t"}, {}]},
        {"user": "u3", "consents": [{"channel": "push", "ads": True}]},
        {"user": "u4", "preferences": {"categories": {"nope": {}}}},
        {"user": "u5", "attributes": {"a": [1]}},
        7,
    ]
    result = (await site.http.post("/v1/users/import", json={"items": items})).json()
    assert (result["received"], result["imported"]) == (7, 1)
    assert [each["field"] for each in result["rejected"]] == [
        *("phone", "devices[1]", "consents[0].at", "preferences.categories.nope", "attributes", "")
    ]
    assert (await site.http.get("/v1/users/import")).json()["locale"] == "en-GB"
    assert [each["user"] for each in (await site.http.get("/v1/users")).json()["items"]] == [
        "import"
    ]


async def test_as_of_may_leave_out_its_seconds_and_is_named_when_it_is_no_time(site):
    items = [{"user": "dated", "devices": [{"fcm": "dated"}]}, 7]
    body = {"items": items, "app": "b", "as_of": "2026-01-02"}
    refused = await site.http.post("/v1/users/import", json=body)
    assert (refused.status_code, refused.json()["field"]) == (422, "as_of")

    body["as_of"] = "2026-01-02T09:00+09:00"
    result = (await site.http.post("/v1/users/import", json=body)).json()
    assert (result["received"], result["imported"]) == (2, 1)
    assert (await site.http.delete("/v1/users/dated?app=b")).is_success


async def test_ten_thousand_users_fit_in_a_call_and_can_be_paged(site):
    items = [
        {"user": f"u{n}", "attributes": dict.fromkeys("abcdefghijklmnopqrstuvwxyz", n)}
        for n in range(10_001)
    ]
    assert (
        await site.http.post("/v1/users/import?app=c", json={"items": items})
    ).status_code == 422
    answer = await site.http.post("/v1/users/import?app=c", json={"items": items[1:]})
    assert answer.json()["imported"] == 10_000
    async with AsyncClient(str(site.http.base_url), site.key) as client:
        result = await client.import_users([items[0], {"user": ""}], app="c")
        assert (result.imported, result.rejected[0].index) == (1, 1)
        wanted, found, cursor = {"attributes": {"a": {"lt": 250}}}, [], ""
        while cursor is not None:
            page = await client.list_users(wanted, cursor=cursor, app="c")
            found, cursor = found + [user.attributes["z"] for user in page.items], page.next
    assert sorted(found) == list(range(250))


async def test_an_export_imports_back_whole(site, tmp_path):
    (source := tmp_path / "users.jsonl").write_text(f"{json.dumps(FULL)}\n{{broken\n")
    done = await site.pabal("users", "import", source, "--app", "a", "--key", site.key)
    assert (done.returncode, done.stdout.splitlines()[1:]) == (
        1,
        ["2 rows: 1 imported, 1 bad", "  row 2: is not one JSON object"],
    )
    csv = tmp_path / "users.csv"
    for command in (["export", "-o", csv, "--app", "a"], ["import", csv, "--app", "b"]):
        done = await site.pabal("users", *command, "--key", site.key)
        assert done.returncode == 0, done
    async with AsyncClient(str(site.http.base_url), site.key) as client:
        assert (await client.export_users(app="b")).items == [FULL]
