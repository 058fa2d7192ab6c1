import asyncio
import json
import os
import re
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import msgspec
import pytest

from pabal.domain import ids
from pabal.domain.messages import Content, InvalidField, Message
from pabal.domain.outcomes import Outcome, Verdict
from pabal.providers.registry import GROUP, vendor_type, vendor_type_names
from tests.support.site import fcm_token, open_site, phone, push, text

PAGE = Path(__file__).parents[2] / "docs" / "guides" / "custom-providers.md"
CODE, PROJECT, SETTINGS, *_, PUSH_CODE, PUSH_SETTINGS = re.findall(
    r"```\w+\n(.*?)```", PAGE.read_text(), re.DOTALL
)
ENTRY_POINTS = tomllib.loads(PROJECT)["project"]["entry-points"][GROUP]
RELAY = {"entry_points": {"relay": "acme_push:Relay"}, "package": "acme_push"}
BUILT_IN = ["fcm", "apns", "webpush", "solapi", "nhn", "twilio", "smtp"]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays a package out as an installer would: by default, the one in the manual."""

    def lay_out(code=CODE, entry_points=ENTRY_POINTS, package="acme_sms"):
        (tmp_path / f"{package}.py").write_text(code)
        info = tmp_path / f"{package}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        lines = [f"{name} = {target}" for name, target in entry_points.items()]
        (info / "entry_points.txt").write_text("\n".join([f"[{GROUP}]", *lines]))
        monkeypatch.syspath_prepend(tmp_path)

    yield lay_out
    sys.modules.pop("acme_sms", None)
    sys.modules.pop("acme_push", None)


@pytest.fixture
async def acme():
    """The example's vendor: its address, and the texts that it took."""
    texts = []

    async def serve(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
        allowed = (
            head.startswith((b"POST /texts ", b"POST /pushes ")) and b"Bearer s3cret\r\n" in head
        )
        if allowed:
            texts.append(json.loads(body))
        status = b"202 Accepted" if allowed else b"401 Unauthorized"
        writer.write(b"HTTP/1.1 %s\r\nConnection: close\r\nContent-Length: 0\r\n\r\n" % status)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", texts


@pytest.mark.parametrize(
    ("change", "outcome"),
    [({}, Outcome(Verdict.SENT)), ({"token": "old"}, Outcome(Verdict.ACCOUNT, "http_401"))],
)
async def test_the_manuals_example_sends(install, acme, change, outcome):
    install()
    url, texts = acme
    table = tomllib.loads(SETTINGS)["providers"]["backup"] | {"url": url} | change
    adapter = vendor_type(table.pop("type"))
    vendor = adapter("backup", msgspec.convert(table, adapter.settings_type), None)
    number, content, message_id = "+821012345678", Content(body="안녕"), ids.message_id(1, 1)
    message = Message(
        1, message_id, "shop", "sms", "bulk", "phone", number, content, time.time() + 600
    )

    vendor.check("sms", number, content)
    with pytest.raises(InvalidField):
        vendor.check("sms", number, Content(body="a" * 71))
    assert await vendor.send(message.delivery_to("sms", number), 30) == outcome
    await vendor.close()
    assert texts == ([] if change else [{"to": number, "text": "안녕"}])
    assert vendor_type_names() == [*BUILT_IN, "acme"]


def test_each_built_in_type_is_found_and_no_other():
    assert [vendor_type(name).__name__.lower() for name in BUILT_IN] == BUILT_IN
    assert vendor_type("fax") is None


def test_a_type_is_imported_only_when_asked_for():
    program = (
        "import sys; from pabal.providers.registry import *; vendor_type_names();"
        "vendor_type('twilio'); assert not {'aiosmtplib', 'pabal.providers.nhn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import acme_sdk", "ModuleNotFoundError: No module named 'acme_sdk'"),
        ("def (", "SyntaxError"),
        ("", "has no attribute 'Acme'"),
        ("Acme = 3", "not a subclass"),
        ("class Acme: ...", "not a subclass"),
        (CODE.replace("def send", "def post"), "must define send"),
        (CODE.replace("settings_type", "kind"), "must set settings_type"),
        (CODE.replace("def channels", "def kinds"), "must define channels"),
    ],
    ids=range(8),
)
def test_a_broken_plug_in_is_named_with_the_cause_and_harms_no_other(install, code, cause):
    install(code)
    with pytest.raises(ValueError, match=f"provider type acme .*{cause}"):
        vendor_type("acme")
    assert vendor_type("smtp")


def test_a_plug_in_cannot_replace_a_built_in_type(install):
    install(entry_points={"twilio": "acme_sms:Acme"})
    assert vendor_type("twilio").__module__.startswith("pabal.")
    assert vendor_type_names() == BUILT_IN


def test_two_plug_ins_cannot_share_a_name(install):
    install()
    install(entry_points={"acme": "rival:Acme"}, package="rival")
    with pytest.raises(ValueError, match="claimed by acme_sms:Acme and rival:Acme"):
        vendor_type("acme")


async def test_a_platform_sends_through_a_plug_in_and_outlives_its_bug(
    install, acme, tmp_path, monkeypatch
):
    bug = """
_send, _calls = Acme.send, []
async def _buggy(self, *given):
    _calls.append(1)
    return await _send(self, *given) if len(_calls) > 1 else 1 / 0
Acme.send = _buggy
"""
    install(CODE + bug)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    url, texts = acme
    table = re.sub(r"(?m)^url = .*\n", "", SETTINGS) + f'url = "{url}"\n'
    async with open_site(tmp_path, table) as site:
        [delivery] = (await site.fate(text(phone())))["deliveries"]
    attempts = [(attempt["outcome"], attempt["code"]) for attempt in delivery["attempts"]]
    assert attempts == [("unknown", "adapter_ZeroDivisionError"), ("sent", None)]
    assert len(texts) == 1


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('device_kind = "fcm"', 'device_kind = "fax"', "must set device_kind to one of fcm, apns"),
        ("def check_content", "def check_text", "must define check_content"),
        ("PushSettings", "VendorSettings", "must set settings_type to a subclass of PushSettings"),
    ],
)
def test_a_broken_push_plug_in_is_named_with_the_cause(install, old, new, cause):
    install(PUSH_CODE.replace(old, new), **RELAY)
    with pytest.raises(ValueError, match=f"provider type relay .*{cause}"):
        vendor_type("relay")


def test_only_some_built_in_adapters_themselves_skip_the_guards_around_a_call():
    class Derived(vendor_type("fcm")): ...

    inline = [name for name in BUILT_IN if vendor_type(name).runs_inline]
    assert inline == ["fcm", "apns", "webpush", "smtp"]
    assert not Derived.runs_inline


async def test_a_platform_pushes_through_a_plug_in_and_checks_its_results(
    install, acme, tmp_path, monkeypatch
):
    bug = """
_send = Relay.send
async def _buggy(self, delivery, time_limit):
    return "ok" if delivery.address == "odd" else await _send(self, delivery, time_limit)
Relay.send = _buggy
"""
    install(PUSH_CODE + bug, **RELAY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    url, pushes = acme
    table = re.sub(r"(?m)^url = .*\n", "", PUSH_SETTINGS) + f'url = "{url}"\n'
    direct, registered = fcm_token(), fcm_token()
    async with open_site(tmp_path, table, providers={"ios": {}}) as site:
        (await site.http.post("/v1/users/u-1/devices", json={"fcm": registered})).raise_for_status()
        recipients = {"fcm": direct}, {"user": "u-1"}, {"fcm": "odd"}
        statuses = [(await site.fate(push(to)))["status"] for to in recipients]
        refused = await site.http.post("/v1/messages", json=push({"fcm": direct}, body=None))
    assert statuses == ["sent", "sent", "unknown"]
    assert pushes == [
        {"to": token, "title": "Order", "text": "On its way"} for token in (direct, registered)
    ]
    assert refused.status_code == 422
    assert "is required by the relay" in refused.text
