"""What a reload replaces, and what it leaves alone."""

from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest
import trustme
from msgspec.structs import replace

from pabal.console.people import People
from pabal.console.routes import _oidc_routes
from pabal.delivery.routing import adapter_reload
from pabal.delivery.routing.slots import ProviderLimits, ProviderSlot, ProviderSlots, open_vendors
from pabal.framework.reloading import Reloader
from pabal.framework.wiring import Wiring
from pabal.providers.http.trust import tls_context
from pabal.providers.vendor import Vendor, VendorSettings
from pabal.settings import BadSettings, Settings, load_settings
from pabal.settings.credentials import changes_needing_restart
from pabal.settings.model import VendorEntry
from tests.console.identity_provider import oidc_toml
from tests.support.waiting import until


class AcmeSettings(VendorSettings, frozen=True, kw_only=True):
    access_token: str

    def channels(self):
        return ("sms",)


class Acme(Vendor):
    check = send = None
    closings = 0

    def __init__(self, name, settings, receipt_url):
        super().__init__(name, settings, receipt_url)
        if settings.access_token.startswith("bad"):
            raise RuntimeError(settings.access_token)

    async def close(self):
        self.closings += 1


def with_token(token):
    return Settings(providers={"acme": VendorEntry("acme", Acme, AcmeSettings(access_token=token))})


def load(folder, toml):
    (folder / "pabal.toml").write_text(toml)
    return load_settings(folder / "pabal.toml", {})


async def test_a_plug_ins_adapters_are_replaced_and_each_closed_once(monkeypatch):
    async with AsyncExitStack() as stack:
        wiring = Wiring(with_token("1"), None, (), stack)
        vendors = await stack.enter_async_context(open_vendors(wiring.settings))
        slots = ProviderSlots("acme", vendors["acme"], ProviderLimits(None), 1)
        waiting = ProviderSlot(slots, lambda: None)
        adapter_reload.follow_credentials(wiring, vendors, lambda a: setattr(slots, "adapter", a))
        reloader, first = wiring.shared(Reloader), vendors["acme"]

        assert reloader.apply(with_token("2")) == ["providers.acme"]
        second = vendors["acme"]
        monkeypatch.setattr(adapter_reload, "CLOSE_AFTER", 0)
        reloader.apply(with_token("3"))
        await until(lambda: second.closings)
        assert first.closings == 0, "its calls may still be running"

        assert reloader.apply(with_token("bad-s3cret")) == []
        assert reloader.failures == {"providers.acme": "loading them raised RuntimeError"}
        assert waiting.adapter.settings.access_token == "3"
    assert [each.closings for each in (first, second, waiting.adapter)] == [1, 1, 1]


def test_a_new_client_secret_signs_sessions_as_a_restart_would(tmp_path):
    toml = f'apps = ["shop"]\npublic_url = "https://pabal.test"\n{oidc_toml("https://127.0.0.1")}'
    old, new = load(tmp_path, toml), load(tmp_path, toml.replace("made-up", "rotated"))
    wiring, people, claims = Wiring(old, None, (), None), People(old.console.oidc), {"sub": "1"}
    _oidc_routes(wiring, people, SimpleNamespace())
    before = people.from_claims(claims)
    assert wiring.shared(Reloader).apply(new) == ["console.oidc"]
    assert before != people.from_claims(claims) == People(new.console.oidc).from_claims(claims)


def test_new_connections_trust_the_last_valid_ca_file(tmp_path):
    def trusted():
        [authority] = tls_context(file).get_ca_certs()
        return dict(pair for [pair] in authority["subject"])["organizationName"]

    file = tmp_path / "ca.pem"
    for name in ("first", "second"):
        trustme.CA(organization_name=name).cert_pem.write_to_path(str(file))
        assert trusted() == name
    file.write_text("junk")
    assert trusted() == "second"
    file.unlink()
    assert trusted() == "second"


def test_every_change_but_a_credentials_is_named_as_needing_a_restart(tmp_path):
    old = load(tmp_path, '[alerts.receivers.r]\ntype = "jira"\napi_key = "1"')
    new = load(
        tmp_path,
        'apps = ["a"]\n[callbacks]\nconcurrency = 1\n'
        '[alerts]\nstall = 1\n[alerts.receivers.r]\ntype = "jira"\napi_key = "2"',
    )
    new = replace(new, kafka={"sasl.password": "new"}, providers=with_token("1").providers)
    assert changes_needing_restart(old, new) == [
        "alerts.stall",
        "apps",
        "callbacks.concurrency",
        "kafka.sasl.password",
        "providers.acme",
    ]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [(None, "No such file"), (b"\n", "empty"), (b"\xff", "UTF-8"), (b"x" * 65_537, "65,536 bytes")],
    ids=["missing", "empty", "binary", "long"],
)
def test_an_unusable_value_file_is_refused_by_its_settings_name(tmp_path, content, complaint):
    if content:
        (tmp_path / "s3cret").write_bytes(content)
    with pytest.raises(BadSettings, match=f"alerts.name: .*{complaint}") as refusal:
        load(tmp_path, '[alerts]\nname = { from_file = "s3cret" }')
    assert "s3cret" not in str(refusal.value)


def test_a_value_file_loses_its_byte_order_mark_and_line_ending(tmp_path):
    (tmp_path / "name").write_bytes(b"\xef\xbb\xbfprod\r\n")
    assert load(tmp_path, '[alerts]\nname = { from_file = "name" }').alerts.name == "prod"
