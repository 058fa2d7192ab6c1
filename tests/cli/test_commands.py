"""The commands as a person runs them."""

import asyncio
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.site import PABAL, fcm_token, open_site, open_site_on, push
from tests.support.waiting import until


def pabal(folder, *arguments):
    return subprocess.run([*PABAL, *arguments], cwd=folder, capture_output=True, text=True)


def test_init_then_keys_works_before_any_serve_and_init_never_overwrites(tmp_path):
    assert pabal(tmp_path, "init").returncode == 0
    created = pabal(tmp_path, "keys", "create", "orders", "--scope", "send", "--scope", "users")
    assert re.fullmatch(r"pabal_\S{43}\n", created.stdout)
    assert "orders  send, users" in pabal(tmp_path, "keys", "list").stdout
    assert (
        pabal(tmp_path, "init").stderr
        == "pabal: pabal.toml exists already, and was left as it is\n"
    )
    for private in ("pabal.toml", "pabal-data"):
        assert (tmp_path / private).stat().st_mode & 0o077 == 0


CLUSTER = """
[kafka]
"bootstrap.servers" = "127.0.0.1:1"
{}
[redis]
url = "redis://:hunter2@127.0.0.1:1"
[database]
url = "postgresql://pabal:hunter2@127.0.0.1:1/pabal"
"""


@pytest.mark.parametrize(
    ("toml", "arguments", "cause"),
    [
        ("colour = 1", [], "pabal.toml: colour: is not a known field"),
        ("", ["--roles", "api,sned"], "--roles: 'sned' is not one of"),
        ("", ["--workers", "2"], "--workers needs kafka"),
        ('[providers.a]\ntype = "fcm"\ncredentials_file = "no.json"', [], "providers.a: cred"),
        (CLUSTER.format('"enable.auto.commit" = true'), [], "enable.auto.commit"),
    ],
)
def test_serve_that_cannot_work_stops_with_the_cause(tmp_path, toml, arguments, cause):
    (tmp_path / "pabal.toml").write_text(f'listen = "127.0.0.1:0"\n{toml}')
    result = pabal(tmp_path, "serve", *arguments)
    assert result.returncode == 1
    assert cause in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
    assert "hunter2" not in result.stderr


def test_serve_says_which_back_end_it_waits_for_and_can_be_stopped_meanwhile(tmp_path):
    (tmp_path / "pabal.toml").write_text(f'listen = "127.0.0.1:0"\n{CLUSTER.format("")}')
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*PABAL, "serve"], cwd=tmp_path, **output) as process:
        try:
            said = next(line for line in process.stdout if "waiting for a back end" in line)
        finally:
            process.terminate()
        assert "hunter2" not in said + process.stdout.read()
    assert "Redis" in said
    assert process.returncode == 0


async def test_a_second_serve_on_one_folder_is_refused(tmp_path):
    async with open_site(tmp_path) as site:
        assert "Address already in use" in (await site.pabal("serve")).stderr
        site.config.write_text(site.config.read_text().replace(site.url[7:], "127.0.0.1:0"))
        second = await site.pabal("serve")
        assert second.returncode == 1
        assert "in use by another Pabal process" in second.stderr
        assert (await site.fate(push({"fcm": fcm_token()})))["status"] == "sent"


async def test_each_role_does_only_its_own_work(tmp_path):
    async with open_site(tmp_path, start=False) as site:
        token = fcm_token()
        await site.start("--roles", "api,history")
        message_ids = await site.send(push({"fcm": token}), push({"fcm": token}, lane="bulk"))
        assert (await site.timeline(message_ids[0], when=bool))["status"] == "accepted"
        assert await site.stop() == 0
        assert site.received(token) == []

        await site.start("--roles", "send", "--lanes", "bulk")
        await until(lambda: site.received(token))
        assert (await site.http.post("/v1/messages")).status_code == 404
        assert await site.stop() == 0
        assert len(site.received(token)) == 1


async def test_a_part_that_dies_takes_the_process_down(tmp_path, monkeypatch):
    planted = tmp_path / "planted"
    planted.mkdir()
    (planted / "sitecustomize.py").write_text(
        "from pabal.log.embedded.reader import EmbeddedReader as Reader\n"
        "poll = Reader.poll\n"
        "Reader.poll = lambda *given: [1 / 0 for _ in poll(*given)]\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(planted))
    async with open_site(tmp_path) as site:
        await site.send(push({"fcm": fcm_token()}))
        assert await site.exit_code() == 1
        *lines, last = site.log_file.read_text().splitlines()
        deaths = [line for line in map(json.loads, lines) if line["event"] == "a part died"]
        assert "ZeroDivisionError" in deaths[0]["exception"]
        assert re.fullmatch(r"pabal: \S+ died; .*", last)


async def test_workers_share_the_port_and_the_metrics_and_die_together(request, tmp_path):
    async with open_site_on("cluster", request, tmp_path, start=False) as site:
        await site.start("--workers", "2")
        await until(lambda: site.log_file.read_text().count('"serving"') == 2, timeout=90)
        requests = [push({"fcm": fcm_token()}) for _ in range(20)]
        messages = await asyncio.gather(*map(site.fate, requests))
        assert {message["status"] for message in messages} == {"sent"}
        assert await site.metric("pabal_messages_accepted_total") == 20

        pid = site.process.pid
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        os.kill(int(children[-1]), signal.SIGKILL)
        assert await site.exit_code() == 1
