"""`pabal doctor --send`, against the simulators."""

import json
import time

import pytest

from pabal.domain.messages import InvalidField
from pabal.operations.trial.advice import quoted
from pabal.operations.trial.messages import TrialRequest, plan_trial
from pabal.operations.trial.receivers import try_receivers
from pabal.operations.trial.vendors import try_vendors
from pabal.providers.http import Response
from pabal.simulator import Simulators, faults
from pabal.simulator.webpush import SimulatedBrowser
from tests.operations.findings import about, troubles
from tests.support.services import free_port
from tests.support.site import apns_token, fcm_token, open_site

PHONE, EMAIL = "010-2345-6780", "kim@example.com"


async def trial(site, recipients, **options):
    request = TrialRequest(recipients, **options)
    messages = plan_trial(site.settings, request, time.time())
    return await try_vendors(site.settings, messages, request.wait)


async def test_each_vendor_and_receiver_gets_one_message_and_every_step_is_reported(tmp_path):
    providers = {name: {} for name in Simulators.ALL}
    async with open_site(tmp_path, start=False, providers=providers) as site:
        vendors = site.vendors
        receivers = vendors.receiver_toml("/jsm/ops/integration") + vendors.pagerduty_toml()
        site.config.write_text(site.config.read_text() + receivers)
        for vendor in (vendors.solapi, vendors.nhn):
            vendor.inject(faults.AlimTalkTemplate("HELLO", "#{name}님, 안녕하세요"))
            vendor.inject(faults.Webhook(None))
        browser = json.dumps(SimulatedBrowser().subscription(vendors.webpush.url))
        done = await site.pabal(
            *("doctor", "--send", "--json", "--alerts", "--wait=2", "--variable=name=민수"),
            *(f"--phone={PHONE}", f"--email={EMAIL}", f"--webpush={browser}"),
            *(f"--fcm={fcm_token()}", f"--apns={apns_token()}"),
            *("--alimtalk=solapi=HELLO", "--alimtalk=nhn=HELLO"),
        )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    accepted = {name: vendor.counts.accepted for name, vendor in vendors.vendors.items()}
    assert accepted == dict.fromkeys(accepted, 1) | {"solapi": 2, "nhn": 2}
    for service in (vendors.opsgenie, vendors.pagerduty):
        assert [bool(alert.closed_at) for alert in service.alerts] == [True]
    steps = {f["check"]: f["level"] for f in json.loads(done.stdout)["findings"]}
    assert [check for check in steps if check.startswith("send.solapi.")] == [
        *(f"send.solapi.sms.{step}" for step in ("request", "call", "receipt", "opt_outs")),
        *(f"send.solapi.alimtalk.{step}" for step in ("request", "call", "receipt")),
    ]
    assert {level for check, level in steps.items() if check.startswith("send.")} == {"ok"}
    assert sum(check.endswith(".receipt") for check in steps) == 5


async def test_each_failure_is_reported_at_its_step_and_nothing_is_retried(tmp_path):
    providers = {name: {} for name in ("android", "solapi", "nhn", "twilio", "web")}
    providers |= {"ios": {"key_file": "missing.p8"}, "mail": {"port": free_port()}}
    async with open_site(tmp_path, start=False, providers=providers) as site:
        site.vendors.fcm.inject(faults.Answer(403, "SENDER_ID_MISMATCH"))
        site.vendors.solapi.inject(faults.FailDelivery())
        site.vendors.solapi.inject(faults.Webhook(None))
        site.vendors.nhn.inject(faults.NeverReport())
        site.vendors.twilio.inject(faults.Answer(403, lookups=True))
        recipients = {"phone": PHONE, "email": EMAIL, "fcm": fcm_token(), "apns": apns_token()}
        findings = await trial(site, recipients, wait=1)
    assert dict(troubles(findings)) == {
        "send.android.push.call": "fault",
        "send.ios.push": "fault",
        "send.mail.email.call": "fault",
        "send.nhn.alimtalk": "warning",
        "send.nhn.sms.receipt": "warning",
        "send.solapi.alimtalk": "warning",
        "send.solapi.sms.receipt": "fault",
        "send.twilio.sms.receipt": "fault",
        "send.web.push": "warning",
    }
    refusal = about(findings, "send.android.push.call").detail
    assert "code SENDER_ID_MISMATCH; the vendor answered HTTP 403 {" in refusal
    assert "firewall" in about(findings, "send.mail.email.call").fix
    assert "3058 (no route to number)" in about(findings, "send.solapi.sms.receipt").detail
    assert about(findings, "send.web.push").fix == "Give --webpush."
    assert site.vendors.fcm.counts.received == 1


async def test_a_mistake_in_the_options_sends_nothing(tmp_path):
    async with open_site(tmp_path, start=False, providers={"solapi": {}, "mail": {}}) as site:
        for recipients, options, option in (
            ({"email": EMAIL, "phone": "12"}, {}, "phone"),
            ({"email": EMAIL, "fcm": fcm_token()}, {}, "fcm"),
            ({"email": EMAIL}, {"providers": ["solapi"]}, "email"),
            ({"email": EMAIL}, {"providers": ["gmail"]}, "provider"),
            ({"phone": PHONE}, {"alimtalk_templates": {"mail": "HELLO"}}, "alimtalk"),
        ):
            with pytest.raises(InvalidField) as refusal:
                await trial(site, recipients, **options)
            assert refusal.value.field == option
        done = await site.pabal("doctor", f"--email={EMAIL}")
    assert done.returncode
    assert "add --send" in done.stderr
    assert (site.vendors.smtp.received, site.vendors.solapi.received) == ([], [])


async def test_a_receiver_that_refuses_the_test_alert_is_quoted(tmp_path):
    async with open_site(tmp_path, start=False) as site:
        site.config.write_text(site.config.read_text() + site.vendors.pagerduty_toml())
        site.vendors.pagerduty.inject(faults.ExpireCredentials())
        findings = await try_receivers(site.settings, 0)
    assert "Invalid routing key" in about(findings, "send.alerts.pagerduty").detail


def test_a_quoted_answer_has_no_secret_or_control_character():
    body = b'{"error":\n "\x1b[2Jbad key s3cret-key", "access_token" : "ya29.s3cret"}'
    assert quoted(Response(401, body), ["s3cret-key", None]) == (
        'HTTP 401 {"error": "[2Jbad key …", "access_token": "…"}'
    )
