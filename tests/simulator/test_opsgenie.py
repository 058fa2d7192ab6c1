import ssl

import httpx
import pytest

from pabal.simulator.control import control_api
from pabal.simulator.opsgenie import API_KEY, JSM_PREFIX


@pytest.fixture
async def http(simulators):
    async with httpx.AsyncClient(
        base_url=simulators.opsgenie.url,
        headers={"Authorization": f"GenieKey {API_KEY}"},
        verify=ssl.create_default_context(cafile=simulators.credentials.ca_file),
        trust_env=False,
    ) as http:
        yield http


@pytest.mark.parametrize("prefix", ["", JSM_PREFIX])
async def test_an_alias_is_one_alert_until_it_is_closed(simulators, http, prefix):
    create = f"{prefix}/v2/alerts", {"message": "Down", "alias": "a/b"}
    by_id = f"{prefix}/v2/alerts/a%2Fb/close", {}
    close = f"{prefix}/v2/alerts/a%2Fb/close?identifierType=alias", {"note": "Up"}
    nameless = f"{prefix}/v2/alerts", {"message": "Down"}
    for path, body in (create, by_id, create, close, close, create, nameless, nameless):
        answer = await http.post(path, json=body)
        assert (answer.status_code, set(answer.json())) == (202, {"result", "took", "requestId"})
    async with control_api(simulators.served, 0) as url:
        alerts = (await http.get(f"{url}/opsgenie/alerts")).json()
    states = [(each["alias"] == "a/b", each["count"], bool(each["closed_at"])) for each in alerts]
    assert states == [(True, 2, True), (True, 1, False), (False, 1, False), (False, 1, False)]


async def test_what_is_wrong_is_refused_and_opens_nothing(simulators, http):
    wrong_fields = [
        {"message": " "},
        {"message": "m" * 131},
        {"alias": "a" * 513},
        {"description": "d" * 15_001},
        {"tags": ["t"] * 21},
        {"tags": ["t" * 51]},
        {"details": {"a": {"b": "c"}}},
        {"details": {"a": "v" * 8000}},
        {"priority": "P0"},
        {"responders": [{"type": "band"}]},
        {"mesage": "m"},
    ]
    for fields in wrong_fields:
        answer = await http.post("/v2/alerts", json={"message": "m"} | fields)
        assert answer.status_code == 422, fields
    good, as_json = {"message": "m"}, {"content-type": "application/json"}
    answers = [
        await http.post("/v2/alerts", content=b"{", headers=as_json),
        await http.post("/v2/alerts", json=good, headers={"Authorization": "GenieKey other"}),
        await http.post("/jsm/v2/alerts", json=good),
        await http.post("/v2/alerts", data=good),
        await http.post("/v2/alerts/a/close?identifierType=name", json={}),
    ]
    assert [answer.status_code for answer in answers] == [400, 401, 404, 415, 422]
    assert simulators.opsgenie.alerts == []
