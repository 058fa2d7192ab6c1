"""The PagerDuty simulator refuses what the Events API's documentation rules out."""

import ssl

import httpx
import pytest

from pabal.simulator import Simulators
from pabal.simulator.pagerduty import ROUTING_KEY

PAYLOAD = {"summary": "The disk is full", "source": "db-1", "severity": "error"}
TRIGGER = {"routing_key": ROUTING_KEY, "event_action": "trigger", "payload": PAYLOAD}


@pytest.fixture
async def pagerduty(tmp_path_factory):
    async with Simulators(tmp_path_factory.getbasetemp() / "pagerduty") as simulators:
        tls = ssl.create_default_context(cafile=simulators.credentials.ca_file)
        async with httpx.AsyncClient(verify=tls, trust_env=False) as http:
            url = f"{simulators.pagerduty.url}/v2/enqueue"
            yield simulators.pagerduty, lambda event: http.post(url, json=event)


async def test_invalid_events_are_refused_and_open_nothing(pagerduty):
    simulator, post = pagerduty
    for change in (
        {"routing_key": "f" * 32},
        {"payload": None},
        {"payload": PAYLOAD | {"severity": "P1"}},
        {"payload": PAYLOAD | {"summary": "x" * 1025}},
        {"payload": PAYLOAD | {"custom_details": {"log": "x" * 530_000}}},
        {"dedup_key": "k" * 256},
        {"event_action": "resolve"},
        {"links": [{"href": "runbook.md"}]},
    ):
        assert (await post(TRIGGER | change)).status_code == 400, list(change)
    assert simulator.alerts == []


async def test_a_key_is_made_up_and_opens_a_new_alert_once_resolved(pagerduty):
    simulator, post = pagerduty
    key = (await post(TRIGGER)).json()["dedup_key"]
    for action in ("trigger", "resolve", "resolve", "trigger"):
        assert (await post(TRIGGER | {"dedup_key": key, "event_action": action})).status_code == 202
    assert [(a.count, bool(a.closed_at)) for a in simulator.alerts] == [(2, True), (1, False)]
