"""Pabal with no more rights than `pabal kafka-setup` prints."""

import json

import pytest
from confluent_kafka import Producer

from pabal.simulator import faults
from tests.log.test_kafka import retention
from tests.support.site import fcm_token, phone, push, text
from tests.support.waiting import until


async def findings_of(site):
    findings = json.loads((await site.pabal("doctor", "--json")).stdout)["findings"]
    return {(each["check"], each["level"]) for each in findings if "kafka" in each["check"]}


async def assert_stops(site, *causes):
    done = await site.pabal("serve")
    assert done.returncode == 1, done.stderr
    assert "Traceback" not in done.stderr
    assert all(cause in done.stderr.splitlines()[-1] for cause in causes), done.stderr


@pytest.mark.timeout(400)
async def test_everything_works_with_exactly_what_the_command_prints(
    broker, open_managed_site, run_as_operator
):
    async with open_managed_site(broker.sasl, "acls") as site:
        await assert_stops(site, "acls.events", "may not create topics", "pabal kafka-setup")
        await run_as_operator((await site.pabal("kafka-setup")).stdout)
        await site.start()

        site.vendors.fcm.inject(faults.DeadTokens({dead := fcm_token()}))
        await site.register("u-1", fcm=dead)
        await site.http.put("/v1/users/u-1", json={"phone": phone()})
        for lane in ("realtime", "bulk"):
            assert (await site.fate(push({"fcm": fcm_token()}, lane=lane)))["status"] == "sent"
        assert (await site.fate(text(phone())))["status"] == "delivered"
        assert (await site.fate(push({"user": "u-1"}, fallback=["sms"])))["status"] == "delivered"

        await site.create_key("orders", "send")
        await run_as_operator('kafka-topics.sh "$@" --create --topic acls.requests.orders')
        assert (await site.pabal("ingest", "add", "orders")).returncode == 0
        producer = Producer({"bootstrap.servers": broker.address, "log_level": 0})
        producer.produce("acls.requests.orders", json.dumps(push({"fcm": (token := fcm_token())})))
        assert producer.flush(30) == 0
        await until(lambda: site.received(token), timeout=60)

        assert (await site.http.get("/readyz")).json()["status"] == "ok"
        for command in (["migrate"], ["ingest", "list"], ["offsets", "acls.send.realtime"]):
            done = await site.pabal(*command)
            assert done.returncode == 0, done.stderr
        findings = await findings_of(site)
        assert {("kafka.topics", "ok"), ("kafka.configs", "warning")} <= findings
        assert not {check for check, level in findings if level == "fault"}
        assert await site.stop() == 0
        assert "uthoriz" not in site.log_file.read_text()

        # Allowed to see a retention that is too short, but not to raise it.
        await run_as_operator(
            'kafka-topics.sh "$@" --create --topic acls.requests.brief --config retention.ms=1000\n'
            'kafka-acls.sh "$@" --add --allow-principal User:pabal --operation DescribeConfigs'
            " --topic acls. --resource-pattern-type prefixed"
        )
        await site.create_key("brief", "send")
        added = await site.pabal("ingest", "add", "brief")
        assert (added.returncode, "may not alter it" in added.stderr) == (0, True), added.stderr
        assert retention(broker.address, "acls.requests.brief") == 1000
        findings = await findings_of(site)
        assert ("kafka.retention", "fault") in findings
        assert ("kafka.configs", "warning") not in findings


async def test_a_wrong_password_stops_the_start(broker, open_managed_site):
    async with open_managed_site(broker.sasl | {"sasl.password": "s3cret"}, "refused") as site:
        await assert_stops(site, "Invalid username or password")
