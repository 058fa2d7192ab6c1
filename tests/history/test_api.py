"""Search, export, statistics and erasure through the API of a running platform."""

import csv
import io
import time
from unittest.mock import ANY

import pytest
import pytest_asyncio

from pabal.domain import ids
from tests.support.site import fcm_token, open_site, phone, push, text
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(tmp_path_factory):
    """Embedded only: the store's own tests put the same questions to PostgreSQL."""
    options = {"providers": {"android": {}, "solapi": {}, "mail": {}}, "window": 4}
    async with open_site(tmp_path_factory.mktemp("site"), "[history]\ndays = 1", **options) as site:
        site.shop = await site.create_key("shop", "send")
        await until(lambda: is_known(site, site.shop))
        yield site


async def is_known(site, key):
    return (await site.http.get("/v1/messages", headers=key)).is_success


async def search(site, key=None, **query):
    answer = await site.http.get("/v1/messages", params=query, headers=key)
    assert answer.status_code == 200, answer.text
    return answer.json()


async def found(site, key=None, **query):
    return [message["id"] for message in (await search(site, key, **query))["items"]]


def is_whole(message):
    """A receipt can reach history before the attempt that it is for."""
    return message["final"] and all(delivery["attempts"] for delivery in message["deliveries"])


async def settled(site, *requests, key=None):
    sent = await site.send(*requests, **key or {})
    for message_id in sent:
        await site.timeline(message_id, is_whole)
    return sent


async def test_a_number_is_found_however_it_is_typed(site):
    number = phone()
    await site.http.put("/v1/users/rider", json={"phone": number})
    sent = await settled(site, text(number), text({"user": "rider"}), text(phone()))

    for typed in (number, f"0{number[3:5]}-{number[5:9]}-{number[9:]}", f" {number[1:]}"):
        assert await found(site, phone=typed, status="delivered") == sent[1::-1]
    assert await found(site, user="rider", app="default") == [sent[1]]
    assert await found(site, phone=number, status="failed") == []
    assert await found(site, phone=number, until="2020-01-01T09:00:00 09:00") == []


async def test_a_text_to_a_user_is_found_by_the_number_that_it_went_to(site):
    old, new, sent = phone(), phone(), []
    for number in (old, new):
        await site.http.put("/v1/users/mover", json={"phone": number})
        sent += await settled(site, text({"user": "mover"}))

    assert [await found(site, phone=number) for number in (old, new)] == [sent[:1], sent[1:]]
    export = await site.http.get("/v1/messages/export", params={"phone": f"'{old}"})
    assert sent[0] in export.text
    assert await found(site, phone=f"' {old[1:]}") == sent[:1]

    await site.http.delete("/v1/users/mover")
    assert await found(site, phone=old) == []


async def test_mail_is_found_in_any_letter_case_also_if_it_was_to_a_user(site):
    await site.http.put("/v1/users/reader", json={"email": "Kim.Lee@example.com"})
    recipients = [{"user": "reader"}, {"email": "KIM.lee@example.com"}]
    mail = {"channel": "email", "title": "Hello", "body": "Hello"}
    sent = await settled(site, *(mail | {"to": [to]} for to in recipients))

    assert await found(site, email="kim.LEE@Example.com") == sent[::-1]


async def test_each_message_of_a_large_request_is_found_and_erased_alone(site):
    tokens = [fcm_token() for _ in range(40)]
    await site.register("one-of-many", fcm=tokens[20])
    request = push(None, reference="many", lane="realtime") | {
        "to": [{"fcm": token} for token in tokens]
    }
    sent = await settled(site, request)

    assert await found(site, reference="many", status="sent") == sent[::-1]
    await site.http.delete("/v1/users/one-of-many")
    assert await found(site, reference="many") == [key for key in sent[::-1] if key != sent[20]]


async def test_cursors_lead_through_every_page(site):
    sent = await settled(site, *[push({"user": "nobody"}, reference="paged")] * 6)

    first = await search(site, reference="paged", limit=3)
    second = await search(site, reference="paged", limit=3, cursor=first["next"])

    assert [message["id"] for message in first["items"] + second["items"]] == sent[::-1]
    assert second["next"] is None


async def test_a_callers_key_sees_only_its_own_with_addresses_masked(site):
    number = phone()
    await settled(site, text(number))
    [own] = await settled(site, text(number), key=site.shop)

    [message] = (await search(site, site.shop, phone=number))["items"]
    export = await site.http.get("/v1/messages/export", headers=site.shop)
    alone = await site.http.get(f"/v1/messages/{own}", headers=site.shop)
    prying = await site.http.get("/v1/messages?caller=tests", headers=site.shop)

    assert (message["id"], message["to"]) == (own, {"phone": f"…{number[-4:]}"})
    assert alone.json() == message | {"code_meanings": ANY}
    assert len(export.text.splitlines()) == 2
    assert number not in export.text
    assert prying.status_code == 422
    assert (await site.http.get("/v1/stats", headers=site.shop)).status_code == 403
    assert (await search(site, caller="shop"))["items"][0]["to"] == {"phone": number}


async def test_an_export_stays_text_in_a_spreadsheet(site):
    number, reference = phone(), '=HYPERLINK("x","주문")'
    await settled(site, text(number, reference=reference))

    answer = await site.http.get("/v1/messages/export", params={"reference": reference})

    assert answer.headers["content-type"] == "text/csv; charset=utf-8"
    [row] = csv.DictReader(io.StringIO(answer.content.decode("utf-8-sig")))
    assert (row["to"], row["reference"]) == (f"'{number}", f"'{reference}")
    assert (row["status"], row["provider"], row["attempts"]) == ("delivered", "solapi", "1")


@pytest.mark.parametrize(
    "query",
    [
        *(f"messages?{q}" for q in ("usr=u", "status=lost", "phone=12", "app=a", "user=%00")),
        *(f"messages?{q}" for q in ("cursor=x", "cursor=한", "limit=0", "since=nan", "until=1e99")),
        *(f"stats?{q}" for q in ("step=7", "by=user", "lane=x", "since=5&until=4")),
        "stats?since=0&step=60",
        "messages/export?since=0001-01-01T00:00:00Z",
    ],
)
async def test_a_bad_parameter_is_refused_by_name(site, query):
    answer = await site.http.get(f"/v1/{query}")

    assert answer.status_code == 422, answer.text
    assert f"?{answer.json()['field']}=" in query


async def test_stats_show_a_send_as_soon_as_its_timeline_does(site):
    await settled(site, *[push({"fcm": fcm_token()}, lane="bulk")] * 3)

    stats = (await site.http.get("/v1/stats?by=provider&lane=bulk&step=10")).json()

    intake, android = stats["totals"]
    assert (intake["provider"], intake["accepted"]) == (None, 3)
    assert (android["provider"], android["endings"]) == ("android", {"sent": 3})
    assert 0 < android["p50_ms"] <= android["p99_ms"]
    assert sum(point["accepted"] for point in stats["points"]) == 3


@pytest.mark.parametrize(
    ("ago", "length", "step"),
    [(900, 900, 10), (3600, 3600, 60), (10**6, 900, 3600), (10**9, 10**9, 86_400)],
)
async def test_a_range_gets_the_shortest_step_that_is_kept_and_fits(site, ago, length, step):
    since = time.time() - ago
    answer = await site.http.get("/v1/stats", params={"since": since, "until": since + length})

    assert answer.json()["step"] == step


async def test_deleting_a_user_erases_them_from_history(site):
    number = phone()
    await site.http.put("/v1/users/leaver", json={"phone": number})
    await site.register("leaver", fcm=(token := fcm_token()))
    pushes = (push(to, keep_content=True) for to in ({"user": "leaver"}, {"fcm": token}))
    *theirs, other = await settled(site, *pushes, text(number), text(phone()))

    assert (await site.http.delete("/v1/users/leaver")).status_code == 204

    for message_id, status in [*((each, 404) for each in theirs), (other, 200)]:
        assert (await site.http.get(f"/v1/messages/{message_id}")).status_code == status
    assert await found(site, user="leaver") == await found(site, phone=number) == []
    returned = await settled(site, push({"user": "leaver"}))
    assert await found(site, user="leaver") == returned


async def test_erasure_covers_a_push_to_a_token_that_history_has_yet_to_store(site):
    await site.register("hasty", fcm=(token := fcm_token()))
    await site.stop()
    await site.start("--roles", "api")
    [message_id] = await site.send(push({"fcm": token}))
    assert (await site.http.delete("/v1/users/hasty")).status_code == 204
    await site.stop()
    await site.start()

    await settled(site, push({"fcm": fcm_token()}))

    async def is_erased():
        return (await site.http.get(f"/v1/messages/{message_id}")).status_code == 404

    await until(is_erased)


@pytest.mark.parametrize("days", [-3, 1])
async def test_an_id_that_history_will_never_hold_is_not_found(site, days):
    message_id = ids.message_id(int((time.time() + days * 86_400) * 1000), 1)

    assert (await site.http.get(f"/v1/messages/{message_id}")).status_code == 404
