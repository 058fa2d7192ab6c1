"""Credentials change under a running `pabal serve`."""

import itertools
import json

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from pabal.simulator import faults
from pabal.simulator.pagerduty import ROUTING_KEY
from pabal.simulator.texts.solapi_auth import API_SECRET
from tests.server.reloading import hang_up, logged
from tests.support.site import apns_token, fcm_token, open_site, open_site_on, phone, push, text
from tests.support.waiting import until

QUICK_ALERTS = "[alerts]\ninterval = 0.1\nopen_after = 0.1\nclose_after = 0.1\n"


class SecretVolume:
    """A folder that is updated as Kubernetes does it: by swapping one link above the files."""

    def __init__(self, folder):
        self._folder, self._files, self._versions = folder, {}, itertools.count()

    def update(self, **files):
        self._files |= files
        (version := self._folder / f"..{next(self._versions)}").mkdir()
        for name, content in self._files.items():
            (version / name).write_text(content)
            if not (self._folder / name).is_symlink():
                (self._folder / name).symlink_to(f"..data/{name}")
        (self._folder / "..data_tmp").symlink_to(version.name)
        (self._folder / "..data_tmp").replace(self._folder / "..data")


def another_p256_key():
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(*form, serialization.NoEncryption()).decode()


def edit(site, old, new):
    settings = site.config.read_text()
    assert old in settings
    site.config.write_text(settings.replace(old, new))


async def test_a_swapped_secret_volume_is_used_and_a_bad_one_is_reported_but_not_used(tmp_path):
    providers = {"ios": {"key_file": "key", "ca_file": "ca"}, "solapi": {}}
    async with open_site(
        tmp_path, QUICK_ALERTS, start=False, providers=providers, window=1
    ) as site:
        volume = SecretVolume(tmp_path)
        right, pagerduty = site.vendors.credentials, site.vendors.pagerduty
        ca = right.ca_file.read_text()
        volume.update(key=another_p256_key(), ca=ca, secret="wrong\n", routing="f" * 32)
        site.config.write_text(site.config.read_text() + site.vendors.pagerduty_toml())
        edit(site, f'"{API_SECRET}"', '{ from_file = "secret" }')
        edit(site, f'"{ROUTING_KEY}"', '{ from_file = "routing" }')
        await site.start()
        assert (await site.fate(push({"apns": apns_token()})))["status"] == "failed"
        site.vendors.solapi.inject(faults.WithholdWebhooks())  # So that the poller needs its key.
        [waiting] = await site.send(text(phone()))
        await until(lambda: site.vendors.solapi.counts.requests)

        volume.update(
            key=right.apns_key_file.read_text(), secret=f"{API_SECRET}\n", routing=ROUTING_KEY
        )
        [line] = await until(lambda: logged(site, "reloaded credentials"))
        assert line["tables"] == ["alerts.receivers.pagerduty", "providers.ios", "providers.solapi"]
        assert (await site.timeline(waiting))["status"] == "delivered"

        volume.update(key="-----BEGIN PRIVATE KEY-----\nMIGH", ca="")
        [alert] = await until(
            lambda: [each for each in pagerduty.alerts if each.dedup_key == "pabal:credentials"]
        )
        assert "providers.ios: key_file" in alert.triggered.payload.custom_details["details"]
        # The bulk lane has made no connection yet, so it needs the old authority too.
        assert (await site.fate(push({"apns": apns_token()}, lane="bulk")))["status"] == "sent"

        volume.update(key=right.apns_key_file.read_text(), ca=ca)
        await hang_up(site, "no credentials have changed")
        await until(lambda: alert.closed_at)
        assert len(logged(site, "could not reload")) == 1
        assert API_SECRET not in site.log_file.read_text()


async def test_sighup_loses_no_send_and_applies_only_what_is_safe(tmp_path):
    async with open_site(tmp_path, providers={"android": {}, "solapi": {}}) as site:
        fcm = site.vendors.fcm
        account_file = site.vendors.credentials.service_account_file
        account = json.loads(account_file.read_text())
        fcm.inject(faults.Latency(1))
        ids = await site.send(*(push({"fcm": fcm_token()}) for _ in range(20)))
        await until(lambda: fcm.counts.received == 20)
        account_file.write_text(json.dumps(account))
        await hang_up(site, "reloaded credentials")
        fcm.inject(faults.Latency(0))
        ids += await site.send(push({"fcm": fcm_token()}))
        assert {(await site.timeline(each))["status"] for each in ids} == {"sent"}
        assert (fcm.counts.received, fcm.counts.token_exchanges) == (21, 2)

        account_file.write_text(json.dumps(account | {"project_id": "staging"}))
        edit(site, API_SECRET, "of-another-account")
        edit(site, 'type = "solapi"', 'type = "solapi"\nsend_calls = 200')
        android, texts = sorted(await hang_up(site, "could not", 2), key=lambda line: line["table"])
        assert "another project" in android["cause"]
        assert texts["cause"] == "send_calls changed too, which needs a restart"
        [line] = await until(lambda: logged(site, "changed settings need a restart"))
        assert line["settings"] == ["providers.solapi.send_calls"]

        site.config.write_text("[[")
        assert "not valid TOML" in (await hang_up(site, "could not"))[-1]["cause"]
        assert (await site.fate(push({"fcm": fcm_token()})))["status"] == "sent"
        assert (await site.fate(text(phone())))["status"] == "delivered"
        assert await site.stop() == 0


async def test_a_changed_kafka_certificate_is_reported_as_needing_a_restart(request, tmp_path):
    async with open_site_on("cluster", request, tmp_path, start=False) as site:
        (ca := tmp_path / "kafka-ca.pem").write_text("first")
        edit(site, "[kafka]\n", f'[kafka]\n"ssl.ca.location" = "{ca}"\n')
        await site.start("--roles", "api")
        ca.write_text("second")
        [line] = await until(lambda: logged(site, "changed settings need a restart"))
        assert line["settings"] == ["kafka.ssl.ca.location"]
