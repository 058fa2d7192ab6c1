"""The whole API under requests that schemathesis makes from its OpenAPI document."""

import asyncio
import re
import secrets
from collections import Counter
from itertools import product

import pytest
import pytest_asyncio
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.support.site import fcm_token, open_site, push

pytestmark = pytest.mark.asyncio(loop_scope="module")

SEED, EXAMPLES = 1, 6
PROVIDERS = {"android": {}, "ios": {}, "solapi": {}, "mail": {}}
CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]
CAMPAIGN = {"channel": "sms", "lane": "bulk", "body": "Hello"}
VALID = {
    "POST /v1/messages": push({"user": "u"}),
    "POST /v1/users/{user}/devices": {"fcm": "fcm:" + "a" * 140},
    "PUT /v1/consents": {"to": {"user": "u"}, "channel": "push", "ads": True},
    "POST /v1/campaigns": CAMPAIGN,
}
"""Bodies with rules that the document cannot state, which a wholly random one never meets."""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(tmp_path_factory):
    async with open_site(tmp_path_factory.mktemp("site"), providers=PROVIDERS) as site:
        # Under a name that no generated request can hit upon, to revoke it or set its callback.
        site.http.headers.update(await site.create_key(secrets.token_hex(16), "admin"))
        site.document = (await site.http.get("/openapi.json")).json()
        yield site


async def existing(site):
    """Something real for each collection's path to name, so that requests get past the 404."""

    async def made(path, **body):
        answer = await site.http.post(path, json=body)
        assert answer.is_success, answer.text
        return answer.json()["id"]

    return {
        "messages": (await site.fate(push({"fcm": fcm_token()})))["id"],
        "holds": await made("/v1/holds", lane="ad"),
        "keys": await made("/v1/keys", name="spare"),
        "dead-letters": await made("/v1/dead-letters/replay"),
        "campaigns": await made("/v1/campaigns", **CAMPAIGN),
        "callbacks": "spare",
        "routes": "sms",
    }


def exercise(operation, mode, session, site, names):
    statuses = Counter()

    @seed(SEED)
    @settings(
        # A campaign's file is read by a new process, which the answer waits for.
        max_examples=2 if operation.path.endswith("/file") else EXAMPLES,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
        deadline=None,
        database=None,
    )
    @given(operation.as_strategy(mode), st.booleans(), st.randoms())
    def call(case, is_made_up, random):
        if not is_made_up and (name := names.get(operation.path.split("/")[2])):
            case.path_parameters = dict.fromkeys(case.path_parameters, name)
        if mode.is_positive and not is_made_up and (valid := VALID.get(operation.label)):
            case.body = valid | dict(random.sample(list(case.body.items()), min(len(case.body), 1)))
        if isinstance(case.body, dict) and "url" in case.body:
            case.body["url"] = f"{site.url}/healthz"  # The platform must call nobody else.
        response = case.call(base_url=site.url, session=session, allow_redirects=False, timeout=60)
        case.validate_response(response, checks=CHECKS)
        statuses[response.status_code] += 1

    call()
    return statuses


async def test_no_request_gets_a_server_error_or_an_answer_outside_the_document(site):
    names = await existing(site)
    schema = schemathesis.openapi.from_dict(site.document)
    operations = [result.ok() for result in schema.get_all_operations()]
    operations.sort(key=lambda operation: operation.method.upper() == "DELETE")

    def exercise_all():
        with requests.Session() as session:
            session.trust_env = False
            session.auth = lambda request: authorized(request, site)
            return {
                (operation.label, mode): exercise(operation, mode, session, site, names)
                for operation in operations
                for mode in GenerationMode
                if mode.is_positive or (operation.body and not operation.path.endswith("/file"))
            }

    statuses = await asyncio.to_thread(exercise_all)

    assert all(statuses.values())
    assert {200, 201, 202, 204, 404, 422} <= sum(statuses.values(), Counter()).keys() - {401}
    assert not any(401 in seen for seen in statuses.values())
    assert site.process.poll() is None


def authorized(request, site):
    request.headers["Authorization"] = site.http.headers["Authorization"]
    return request


async def test_every_operation_needs_a_key_of_its_scope(site):
    keys = {scope: await site.create_key(scope, scope) for scope in ("send", "users")}
    operations = [
        (method, re.sub("{.*?}", "x", path), operation["security"][0]["key"])
        for path, by_method in site.document["paths"].items()
        for method, operation in by_method.items()
    ]

    async def status(method, path, headers):
        return (await site.http.request(method, path, headers=headers)).status_code

    assert len(operations) > 40
    for method, path, [scope] in operations:
        for authorization in ("", "Bearer pabal_wrong"):
            assert await status(method, path, {"Authorization": authorization}) == 401, path
        for other in keys.keys() - {scope}:
            assert await status(method, path, keys[other]) == 403, path


async def test_no_query_parameter_at_the_edge_of_its_kind_gets_a_server_error(site):
    """Schemathesis would seldom try these."""
    times = "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "1969-01-01T00:00:00Z"
    edges = *times, "-1", "9" * 30, "nan", "\0"
    for path, by_method in site.document["paths"].items():
        parameters = by_method.get("get", {}).get("parameters", [])
        for name, edge in product([p["name"] for p in parameters if p["in"] == "query"], edges):
            answer = await site.http.get(re.sub("{.*?}", "x", path), params={name: edge})
            assert answer.status_code < 500, answer.url
    for name, edge in product(("since", "until"), times):
        answer = await site.http.post("/v1/dead-letters/replay", json={name: edge})
        assert answer.status_code == 202


async def test_the_document_has_no_form_that_generators_misread(site):
    """`make test-infrastructure` runs the generators themselves."""

    def within(schema):
        yield schema
        inner = [schema.get("items"), schema.get("additionalProperties"), *schema.get("anyOf", ())]
        for each in [*inner, *schema.get("properties", {}).values()]:
            if isinstance(each, dict):
                yield from within(each)

    parameters = [each["schema"] for _, _, each in parameters_in(site.document)]
    for root in [*site.document["components"]["schemas"].values(), *parameters]:
        for schema in within(root):
            assert "default" not in schema
            assert "enum" not in schema or "type" in schema
            assert schema.get("anyOf", [0, {"type": "null"}])[1:] == [{"type": "null"}]
            assert schema.get("type") != "object" or {"properties", "additionalProperties"} & {
                *schema
            }


def parameters_in(document):
    for path, by_method in document["paths"].items():
        for method, operation in by_method.items():
            yield from ((method, path, each) for each in operation["parameters"])


async def test_no_parameter_is_documented_as_text_that_the_server_reads_as_another_type(site):
    other_types = re.compile("Expected `(int|float|bool)|Invalid enum|must be (a time|like 2030)")
    names, noticed = await existing(site), Counter()
    for method, path, parameter in parameters_in(site.document):
        if parameter["in"] == "query" and parameter["name"] not in ("cursor", "by"):
            url = re.sub("{.*?}", names.get(path.split("/")[2], "x"), path)
            answer = await site.http.request(method, url, params={parameter["name"]: "text"})
            schema = parameter["schema"]
            is_text = schema.get("type") == "string" and not {"enum", "format"} & schema.keys()
            assert not (is_text and other_types.search(answer.text)), (path, answer.text)
            noticed[is_text] += bool(other_types.search(answer.text))
    assert noticed[False] > 25
