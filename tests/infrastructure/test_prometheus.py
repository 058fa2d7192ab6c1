"""A real Prometheus loads the rules, scrapes Pabal, and answers every query of the dashboard."""

import asyncio
import json
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from pabal.simulator import faults
from tests.support.services import free_port, redis_server
from tests.support.services.server import Server
from tests.support.site import cluster_toml, fcm_token, open_site, phone, push, text
from tests.support.waiting import until

DEPLOY = Path(__file__).parents[2] / "deploy"
RULES = DEPLOY / "prometheus/rules.yml"
ALERTS = "[alerts]\ninterval = 0.2\nopen_after = 0.2\nsample = 5\n"
PROVIDERS = {"android": {}, "solapi": {}, "nhn": {}}


class Prometheus(Server):
    def __init__(self, folder, target):
        folder.mkdir()
        self._address = f"127.0.0.1:{free_port()}"
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(RULES)],
            "scrape_configs": [{"job_name": "pabal", "static_configs": [{"targets": [target]}]}],
        }
        (folder / "prometheus.yml").write_text(json.dumps(settings))
        options = "--config.file=prometheus.yml", "--storage.tsdb.path=data"
        super().__init__(["prometheus", *options, f"--web.listen-address={self._address}"], folder)

    def is_ready(self):
        with suppress(httpx.TransportError):
            return httpx.get(f"http://{self._address}/-/ready", trust_env=False).is_success

    async def get(self, path, **parameters):
        async with httpx.AsyncClient(trust_env=False, timeout=30) as http:
            answer = await http.get(f"http://{self._address}/api/v1/{path}", params=parameters)
        assert answer.is_success, (parameters, answer.text)
        return answer.json()["data"]

    async def without_data(self, queries):
        return [each for each in queries if not (await self.get("query", query=each))["result"]]

    async def pabal_down(self):
        [group] = (await self.get("rules"))["groups"]
        [rule] = group["rules"]
        return rule["health"], rule["state"]


def queries():
    """The dashboard's queries as Grafana sends them, and each metric that it or a rule names."""
    source = (DEPLOY / "grafana/pabal.json").read_text()
    panels = json.loads(source)["panels"]
    found = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    for variable, value in (("$job", "pabal"), ("$lane", ".*"), ("$__rate_interval", "5m")):
        found = [query.replace(variable, value) for query in found]
    return [*found, *set(re.findall(r"\b(?:pabal|process)_\w+", source + RULES.read_text()))]


async def cause_every_event(site, redis):
    """Send, fail, open a breaker and lose Redis, since a labelled series starts with its event."""
    await site.fate(push({"fcm": fcm_token()}))
    await site.fate(text(phone()))
    site.vendors.nhn.inject(faults.Answer(503))
    site.vendors.fcm.inject(faults.Answer(403, "THIRD_PARTY_AUTH_ERROR"))
    await site.send(*(push({"fcm": fcm_token()}) for _ in range(10)))

    async def has_open_breaker():
        await site.fate(text(phone()))
        return await site.reaches("pabal_breaker_open", 1)

    await until(has_open_breaker, timeout=90)
    await until(lambda: site.reaches("pabal_alerts_open", 1))
    redis.kill()
    await site.send(push({"fcm": fcm_token()}))
    await until(lambda: site.reaches("pabal_marks_skipped_total", 1))
    await asyncio.to_thread(redis.start)


@pytest.mark.parametrize("workers", [1, 2])
async def test_every_query_has_data_and_a_stop_is_noticed(tmp_path, kafka, postgres_url, workers):
    with redis_server() as redis:
        toml = cluster_toml(kafka, redis.url, postgres_url) + ALERTS
        async with open_site(tmp_path, toml, start=False, providers=PROVIDERS) as site:
            site.config.write_text(site.config.read_text() + site.vendors.pagerduty_toml())
            await site.start(f"--workers={workers}")
            with Prometheus(tmp_path / "prometheus", site.url[7:]) as prometheus:
                await cause_every_event(site, redis)
                waiting = queries()
                assert len(waiting) > 40

                async def all_have_data():
                    waiting[:] = await prometheus.without_data(waiting)
                    return not waiting

                with suppress(TimeoutError):
                    await until(all_have_data)
                assert waiting == []
                [target] = (await prometheus.get("targets"))["activeTargets"]
                assert (target["health"], target["lastError"]) == ("up", "")

                async def rule_is(state):
                    return await prometheus.pabal_down() == ("ok", state)

                await until(lambda: rule_is("inactive"))
                await site.stop()
                await until(lambda: rule_is("pending"))
                assert "level=warn" not in prometheus.log.read_text()


def test_pabal_down_fires_when_the_alerts_are_no_longer_evaluated(tmp_path):
    # The process is still scraped, but its last evaluation was at the fifth minute.
    series = {"series": "pabal_alerts_judged_timestamp_seconds", "values": "0+60x5 300x10"}
    alert = {
        "exp_labels": {"severity": "critical"},
        "exp_annotations": {
            "summary": "Pabal is down, or none of its processes has the alerts role",
            "runbook_url": "docs/operations/runbook.md#pabal-down",
        },
    }
    moments = [
        {"eval_time": at, "alertname": "PabalDown", "exp_alerts": firing}
        for at, firing in (("8m", []), ("9m", [alert]))
    ]
    case = {"interval": "1m", "input_series": [series], "alert_rule_test": moments}
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": [case]}))
    command = ["promtool", "test", "rules", tmp_path / "test.yml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
