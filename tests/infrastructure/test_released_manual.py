"""The examples of the last release's manual, run against this one.

Only what a reader must fill in is replaced: addresses, keys and ids. Every vendor is a simulator.
"""

import ast
import asyncio
import inspect
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from pathlib import Path

import pytest
import pytest_asyncio

from pabal.alerts.receivers import AlertView
from pabal.consumer.inspection import inspect_group
from pabal.log.kafka.groups import KafkaInspector
from pabal.settings import load_settings
from pabal.simulator import Simulators, faults
from tests.callbacks.receiver import open_receiver
from tests.consumer import test_guide
from tests.consumer.test_guide import guide  # noqa: F401
from tests.providers.test_plugins import acme, install  # noqa: F401
from tests.support.midstream import differences
from tests.support.release import ROOT, released_pages
from tests.support.services import free_port
from tests.support.site import BACK_ENDS, PABAL, apns_token, open_site, open_site_on, push, text
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")
PAGES = {Path(path).stem: page for path, page in released_pages().items()}
BLOCK = re.compile(r"^ *```(\w+)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
PROVIDERS = {name: {} for name in ("android", "ios", "solapi", "nhn", "mail")}
CONSUMER_TESTS = {
    "A first example": test_guide.test_the_script_handles_records_and_commits_on_sigterm,
    "Ordering": test_guide.test_a_key_of_ones_own_replaces_kafkas,
    "Producing": test_guide.test_what_a_handler_returns_is_produced,
    "Failures": test_guide.test_one_record_is_retried_and_one_is_buried,
    "Batches": test_guide.test_part_of_a_batch_fails,
    "Threads": test_guide.test_a_plain_function_keeps_its_keys_order,
    "Decoding": test_guide.test_what_cannot_be_decoded_is_buried_as_it_came,
    "Schema Registry": test_guide.test_avro_is_decoded_through_the_registry,
    "Control while running": test_guide.test_a_consumer_is_steered_while_it_runs,
    "Snapshot, metrics and tracing": test_guide.test_the_metrics_are_those_in_the_table,
    "In a FastAPI application": (
        test_guide.test_the_lifespan_runs_the_consumer_and_commits_at_its_end
    ),
    "Testing a handler": test_guide.test_the_unit_tests_pass_with_no_broker,
}
CONSUMER_SECTIONS = dict(section.split("\n", 1) for section in PAGES["consumer"].split("\n## "))


def examples(page, language):
    found = [code for kind, code in BLOCK.findall(PAGES[page]) if kind == language]
    assert found
    return found


def example(page, language):
    return "\n".join(examples(page, language))


async def test_every_example_is_used_here():
    source = Path(__file__).read_text()
    kinds = {(page, kind) for page in PAGES for kind, _ in BLOCK.findall(PAGES[page])}
    unused = [page for page, kind in kinds if f'"{page}", "{kind}"' not in source]
    assert unused == ["consumer"]
    for page in PAGES.values():
        assert len(BLOCK.findall(page)) == len(re.findall(r"```\w", page))
    assert {h for h, text in CONSUMER_SECTIONS.items() if "```" in text} == CONSUMER_TESTS.keys()


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=BACK_ENDS)
async def site(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    ads, _, nhn = example("advertising", "toml").partition("[providers.nhn]")
    tables = ads, example("history", "toml"), example("callbacks", "toml")
    providers = PROVIDERS | {"nhn": tomllib.loads(nhn)}
    async with open_site_on(
        request.param, request, folder, start=False, providers=providers
    ) as site:
        site.config.write_text(site.config.read_text() + "\n".join(tables))
        await site.start()
        site.key = site.http.headers["authorization"].removeprefix("Bearer ")
        yield site


def environment(**variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PATH": path} | variables


async def run(folder, *command, **variables):
    options = {"cwd": folder, "env": environment(**variables), "encoding": "utf-8"}
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def on_site(site, *command, **variables):
    keys = {"PABAL_URL": site.url, "PABAL_KEY": site.key, "ADMIN_KEY": site.key}
    return run(site.folder, *command, **keys | variables)


def shell(site, script):
    script = script.replace("PABAL_KEY=...", f"PABAL_KEY={site.key}")
    script = re.sub(r"http://127.0.0.1:8080|https://pabal.example.com", site.url, script)
    return on_site(site, "bash", "-ec", script)


@contextmanager
def running(folder, *command, **variables):
    """A command that runs until it is told to stop, which it must do cleanly."""
    options = {"cwd": folder, "env": environment(**variables), "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0


async def test_sending(site):
    printed = await shell(site, example("sending", "sh") + '\necho; echo "$PABAL_KEY"')
    *_, looked_up, key = printed.splitlines()
    assert json.loads(looked_up)["status"] == "delivered"

    program = example("sending", "python")
    printed = await on_site(site, sys.executable, "-c", program, PABAL_KEY=key)
    assert printed.splitlines() == re.findall(r"print\(.*\)  # (.*)", program)
    sending, _ = examples("README", "python")
    assert await on_site(site, sys.executable, "-c", sending, PABAL_KEY=key) == "sent\n"

    request = text("010-2000-0010") | {"body": "#{code}", "variables": {"other": ""}}
    refused = await site.http.post("/v1/messages", json=request)
    assert differences(json.loads(example("api", "json")), refused.json()) == []


async def test_advertising(site):
    await site.register("u-17", fcm="token-that-the-app-reported")
    for request in example("advertising", "http").split("\n\n"):
        method, path, body = request.split(maxsplit=2)
        answer = await site.http.request(method, path, json=json.loads(body))
        assert answer.is_success, answer.text
    message = await site.timeline(answer.json()["ids"][0], lambda m: m["status"] != "accepted")
    assert (message["status"], message["reason"]) in [("sent", None), ("scheduled", "quiet_hours")]


async def test_callbacks(site, monkeypatch, capsys):
    key, page = await site.create_key("orders", "send"), {}
    exec(example("callbacks", "python"), page)
    async with open_receiver() as receiver:
        script = example("callbacks", "sh").replace("https://orders.example.com", receiver.url)
        monkeypatch.setenv("PABAL_CALLBACK_SECRET", json.loads(await shell(site, script))["secret"])
        site.vendors.fcm.inject(faults.DeadTokens({"dead"}))
        await site.send(push({"fcm": "dead"}, reference="order-123"), **key)
        heard = await until(lambda: next((h for h in receiver.heard if b"order-123" in h.body), 0))
        await site.http.delete("/v1/callbacks/orders")
    assert page["receive"](heard.headers, heard.body) == 204
    assert capsys.readouterr().out == "order-123 failed\n"
    changed = differences(json.loads(example("callbacks", "json")), json.loads(heard.body))
    assert [change.partition(":")[0] for change in changed] == [".timestamp", ".data.id"]


async def test_campaigns(site):
    (site.folder / "list.csv").write_text(example("campaigns", "csv"), encoding="utf-8")
    assert "이서연님, 점검 안내입니다" in await shell(site, example("campaigns", "sh"))


async def test_searching(site):
    found = await site.fate(text("010-1234-5678"))
    items = json.loads(await shell(site, example("history", "sh")))["items"]
    assert [item["id"] for item in items] == [found["id"]]
    found = await site.fate(text("010-2000-0000"))
    triage, looking_up, _, _ = examples("runbook", "sh")
    printed = await shell(site, triage + looking_up.replace(" ID", f" {found['id']}"))
    assert f"{found['id']}  delivered" in printed
    assert re.findall(r'"status":\d+', printed) == []  # No call was refused.


async def test_holds_and_the_audit_trail(site):
    await site.http.put("/v1/templates/coupon-10", json={"body": "10% off"})
    placing, showing, rest = example("holds", "sh").partition("pabal holds show")
    assert "wrong amount" in await shell(site, placing)
    [hold] = (await site.http.get("/v1/holds")).json()["items"]
    assert "released" in await shell(site, (showing + rest).replace(" ID", f" {hold['id']}"))
    entries = (await site.http.get("/v1/audit?action=place_hold")).json()["items"]
    assert json.loads(example("keys", "json")).keys() <= entries[0].keys()
    assert (entries[0]["target"], entries[0]["details"]["id"]) == ("POST /v1/holds", hold["id"])


async def test_dead_letters(site):
    token = apns_token()
    site.vendors.apns.inject(faults.Answer(403, "TopicDisallowed", tokens={token}, count=1))
    message = await site.fate(push({"apns": token}))
    assert message["reason"] == "account_refused"

    async def is_filed():
        return (await site.http.get("/v1/dead-letters")).json()["items"]

    await until(is_filed)
    assert "account_refused" in await shell(site, example("dead-letters", "sh"))
    await site.timeline(message["id"], lambda now: now["status"] == "sent")


async def test_the_runbooks_hold_and_replay(site):
    await site.http.put("/v1/templates/coupon-10", json={"body": "10% off"})
    _, _, holding, replaying = examples("runbook", "sh")
    before = (await site.call("GET", "holds"))["items"]
    await shell(site, holding)
    [hold] = [each for each in (await site.call("GET", "holds"))["items"] if each not in before]
    assert hold["note"] == "wrong amount"
    await on_site(site, "pabal", "holds", "release", str(hold["id"]))
    dry_run, replay = (await shell(site, replaying)).splitlines()
    assert re.fullmatch(r"Dry run of replay \w+, done: 0 of 0 letters", dry_run)
    assert re.fullmatch(r"Replay \w+, done: 0 of 0 letters", replay)


async def test_routing_and_sizing(site):
    assert re.search(r"solapi\W+70", await shell(site, example("routing", "sh")))
    plan, doctor = examples("sizing", "sh")
    assert "3,600" in await shell(site, plan)
    assert "Faults: 0" in await shell(site, doctor)


async def test_keys(tmp_path):
    script = "pabal init\n" + example("keys", "sh") + example("console", "sh")
    assert (
        len(re.findall(r"^pabal_", await run(tmp_path, "bash", "-ec", script), re.MULTILINE)) == 3
    )


async def test_a_first_push_with_tracing_on(tmp_path):
    starting, serving, to_a_user = examples("first-push", "sh")
    await run(tmp_path, "bash", "-ec", starting)
    folder, address = tmp_path / "pabal", f"127.0.0.1:{free_port()}"
    with (folder / "pabal.toml").open("a") as settings:
        settings.write("\n" + example("first-push", "toml"))
    async with Simulators(tmp_path / "vendors") as vendors, open_receiver() as collector:
        shutil.copy(vendors.credentials.service_account_file, folder / "service-account.json")
        shutil.copy(vendors.credentials.apns_key_file, folder / "AuthKey.p8")
        variables = {"PABAL_LISTEN": address, "TOKEN": "token-1"}
        for name, table in vendors.providers().items():
            for key in "url", "ca_file":
                variables[f"PABAL_PROVIDERS__{name}__{key}".upper()] = table[key]
        # A reader waits for the server before typing the next line.
        wait = "trap 'kill $!; wait' EXIT\n"
        wait += f"until curl -fs {address}/readyz; do kill -0 $!; sleep 0.2; done"
        script = example("monitoring", "sh").replace("http://localhost:4318", collector.url)
        script += serving.replace("serve &", f"serve &\n{wait}")
        script += to_a_user.replace("localhost:8080", address)
        printed = await run(folder, "bash", "-ec", script, **variables)
        assert len(re.findall(r"[0-9a-f]{32}  sent", printed)) == 2
        assert [each.token for each in vendors.fcm.received] == ["token-1"] * 2


@pytest.mark.asyncio(loop_scope="function")
async def test_a_custom_provider(tmp_path, install, acme, monkeypatch):  # noqa: F811
    project, table = examples("custom-providers", "toml")
    entry_points = tomllib.loads(project)["project"]["entry-points"]["pabal.providers"]
    install(example("custom-providers", "python"), entry_points)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    url, texts = acme
    async with open_site(tmp_path, table.replace("https://sms.acme.example", url)) as site:
        assert (await site.fate(text("010-2000-0000")))["status"] == "sent"
    assert texts == [{"to": "+821020000000", "text": "인증번호 [n=0]"}]


@pytest.mark.parametrize(
    "tables", [("vendors-korea", "toml"), ("vendors-twilio-smtp", "toml"), ("monitoring", "toml")]
)
async def test_settings_that_name_real_services_load(tmp_path, tables):
    toml = example(*tables).replace("…", "0" * 32)
    (tmp_path / "pabal.toml").write_text(toml, encoding="utf-8")
    settings, given = load_settings(tmp_path / "pabal.toml", {}), tomllib.loads(toml)
    names = given.get("providers") or given["alerts"]["receivers"]
    assert (settings.providers or settings.alerts.receivers).keys() == names.keys()


async def test_an_alerts_webhook_has_the_same_fields():
    promised = json.loads(example("monitoring", "json"))["alert"]
    assert promised.keys() <= set(AlertView.__struct_fields__)


async def test_the_simulators(tmp_path):
    command = shlex.split(example("simulators", "sh"), comments=True)
    with running(tmp_path, *PABAL, *command[1:], "--port", "0") as process:
        assert "[providers.android]\n" in iter(process.stdout.readline, "")
    names = {"folder": tmp_path / "in-process"}
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    await eval(compile(example("simulators", "python"), "simulators", "exec", flags), names)
    assert names["settings"].keys() >= PROVIDERS.keys()


async def test_the_targets_and_deployment_files_are_still_there():
    """The commands themselves install packages, or need Docker or Kubernetes."""
    targets = re.findall(r"make (\w+)", example("README", "sh"))
    rules = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(targets) <= set(rules)
    paths = re.findall(r"deploy/(?!pabal-api)\S+", example("deploying", "sh"))
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("heading", CONSUMER_TESTS)
async def test_the_consumer(heading, request, monkeypatch):
    """This release's tests of its own guide, given the last release's page."""
    monkeypatch.setattr(test_guide, "SECTIONS", CONSUMER_SECTIONS)
    test = CONSUMER_TESTS[heading]
    await test(*map(request.getfixturevalue, inspect.signature(test).parameters))


async def test_the_readmes_consumer_and_its_offsets(guide, tmp_path):  # noqa: F811
    address = guide.properties["bootstrap.servers"]
    _, program = examples("README", "python")
    program = program.replace('["orders"]', f'["{guide.name}.orders"]')
    program = program.replace('"orders"', f'"{guide.name}"').replace("localhost:9092", address)
    await guide.order("a", "b")
    with running(tmp_path, sys.executable, "-c", program):
        await until(lambda: inspect_group(KafkaInspector(guide.properties), guide.name).partitions)
    command, headings, *_ = example("offset-map", "console").splitlines()
    command = command[2:].replace("billing", guide.name).replace("localhost:9092", address)
    printed = await run(tmp_path, "bash", "-ec", command)
    assert printed.splitlines()[0].split() == headings.split()
