import json
import socket
import time
from datetime import date
from types import SimpleNamespace

import psycopg
import pytest
from msgspec.structs import replace

from pabal.operations.checks import database
from pabal.operations.checks.credentials import check_credentials
from pabal.operations.checks.database import check_postgres
from pabal.operations.checks.embedded import check_embedded, evaluate_space
from pabal.operations.checks.receivers import check_receivers
from pabal.settings import Settings
from pabal.settings.alerts import AlertSettings, JiraSettings, OpsgenieSettings
from pabal.simulator import Simulators, faults
from tests.operations.findings import about, troubles
from tests.support.services import free_port
from tests.support.site import cluster_toml, open_site
from tests.support.store import Store

EVERY_PROVIDER = {name: {} for name in Simulators.ALL}


def received(site):
    return [message for vendor in site.vendors.vendors.values() for message in vendor.received]


async def test_a_sound_installation_passes_and_no_message_is_sent(tmp_path):
    async with open_site(tmp_path, start=False, providers=EVERY_PROVIDER) as site:
        done = await site.pabal("doctor", "--json")
        assert received(site) == []
    report = json.loads(done.stdout)
    assert (done.returncode, report["ok"], done.stderr) == (0, True, "")
    signed_in = [f["check"] for f in report["findings"] if "accepts its credentials" in f["detail"]]
    assert signed_in == [f"providers.{name}" for name in ("android", "solapi", "twilio", "mail")]


async def test_each_providers_bad_credentials_are_found_and_not_quoted(tmp_path):
    wrong = "0123456789s3cret0123456789abcdef"
    providers = {
        "android": {},
        "ios": {"key_file": "missing.p8"},
        "solapi": {"api_secret": wrong},
        "twilio": {"auth_token": wrong},
        "mail": {"password": wrong},
    }
    async with open_site(tmp_path, start=False, providers=providers) as site:
        site.vendors.fcm.inject(faults.FailTokenEndpoint(status=400, error="invalid_grant"))
        findings = await check_credentials(site.settings)
    assert troubles(findings) == sorted((f"providers.{name}", "fault") for name in providers)
    assert "missing.p8" in about(findings, "providers.ios").detail
    assert sum("refuses its credentials" in finding.detail for finding in findings) == 4
    assert "s3cret" not in str(findings)


async def test_silent_services_are_each_a_fault_and_no_secret_is_printed(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        at = f"127.0.0.1:{port}"
        providers = {name: {"url": f"https://{at}"} for name in ("solapi", "twilio")}
        providers["mail"] = {"port": port}
        async with open_site(tmp_path, start=False, providers=providers) as site:
            cluster = cluster_toml(at, f"redis://:s3cret@{at}", f"postgresql://u:s3cret@{at}/db")
            site.config.write_text(site.config.read_text() + cluster)
            done = await site.pabal("doctor")
    faulty = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("fault")]
    back_ends = [f"{name}.connection" for name in ("kafka", "redis", "database")]
    assert faulty == [*back_ends, *(f"providers.{name}" for name in providers)]
    assert (done.returncode, done.stdout.count("Fix: "), done.stderr) == (1, 6, "")
    assert "s3cret" not in done.stdout


async def test_a_vendor_out_of_reach_is_not_blamed_on_the_credentials(tmp_path):
    providers = {"solapi": {"url": f"https://127.0.0.1:{free_port()}"}}
    async with open_site(tmp_path, start=False, providers=providers) as site:
        [finding] = await check_credentials(site.settings)
    assert finding.detail == "could not sign in: connect_failed"


@pytest.mark.parametrize(("version", "level"), [("0001", "fault"), ("9999", "warning")])
async def test_an_older_schema_is_a_fault_and_a_newer_one_is_not(postgres_url, version, level):
    store = Store(postgres_url)
    await store.migrate()
    await store.close()
    assert "database.schema" not in dict(troubles(await check_postgres(postgres_url)))
    with psycopg.connect(postgres_url) as connection:
        connection.execute("UPDATE pabal_version SET version_num = %s", [version])
    assert about(await check_postgres(postgres_url), "database.schema").level == level


async def test_a_read_only_database_with_a_wrong_clock_has_both_faults(postgres_url, monkeypatch):
    monkeypatch.setattr(database, "time", SimpleNamespace(time=lambda: time.time() - 400))
    findings = await check_postgres(f"{postgres_url}?options=-cdefault_transaction_read_only%3Don")
    assert {("database.settings", "fault"), ("database.clock", "fault")} <= set(troubles(findings))


@pytest.mark.parametrize(("day", "level"), [(4, "warning"), (5, "fault")])
def test_the_end_of_opsgenie_is_announced_to_those_who_have_not_moved(day, level):
    jira = JiraSettings(api_key="k")
    receivers = {
        "old": OpsgenieSettings(api_key="k"),
        "moved-by-url": OpsgenieSettings(api_key="k", url=jira.url),
        "moved": jira,
    }
    settings = Settings(alerts=AlertSettings(receivers=receivers))
    [finding] = check_receivers(settings, date(2027, 4, day))
    assert (finding.check, finding.level) == ("alerts.receivers.old", level)
    assert "2027-04-05" in finding.detail


async def test_the_embedded_folder_is_not_created(tmp_path):
    findings = await check_embedded(Settings(data_dir=tmp_path / "new" / "data"))
    assert [finding.check for finding in findings] == ["folder.access", "folder.space"]
    assert list(tmp_path.iterdir()) == []


async def test_damaged_embedded_files_are_faults(tmp_path):
    for name in ("log.db", "store.db"):
        (tmp_path / name).write_bytes(b"junk" * 1000)
    settings = Settings(data_dir=tmp_path)
    found = set(troubles(await check_embedded(settings)))
    assert {("database.connection", "fault"), ("folder.log", "fault")} <= found
    in_a_file = replace(settings, data_dir=tmp_path / "log.db" / "data")
    assert troubles(await check_embedded(in_a_file)) == [("folder.access", "fault")]


def test_little_free_space_is_a_warning_and_then_a_fault():
    assert [evaluate_space(free).level for free in (1e10, 1e9, 1e8)] == ["ok", "warning", "fault"]
