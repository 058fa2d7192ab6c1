"""What receivers are sent, and what is made of their answers."""

import json
from contextlib import closing
from functools import partial

import msgspec
import pytest

from pabal.alerts.incidents import Incident, pending_for
from pabal.alerts.notifier import AlertNotifier
from pabal.alerts.readings import Healthy, Unhealthy
from pabal.alerts.receivers import request_for
from pabal.settings import BadSettings, load_settings
from pabal.simulator import Simulators, faults
from pabal.simulator.opsgenie import JSM_PREFIX
from tests.support.waiting import until

CODE = "<!channel> <https://elsewhere.example|*see*> & @here"
ALERTS = '[alerts]\ninterval = 0.1\nrunbook_url = "https://wiki.example/r"\n'


def notifications(title="The vendor x is failing", detail=f"The last code was {CODE}."):
    about = "id1", "vendor:x", "critical", title, "calls-failing"
    incident = Incident(*about, 60, 60, {"calls-failing": detail}, told={"r": 0}, closed_at=120)
    return pending_for("r", [incident])


@pytest.fixture
def settings_of(tmp_path):
    def load(toml, **environment):
        (tmp_path / "pabal.toml").write_text(ALERTS + toml)
        return load_settings(tmp_path / "pabal.toml", environment)

    return load


@pytest.fixture
async def simulators(tmp_path_factory):
    async with Simulators(tmp_path_factory.getbasetemp() / "opsgenie") as simulators:
        yield simulators


def posts(settings):
    return [
        request_for(settings.alerts.receivers["r"], notification, settings)
        for notification in notifications()
    ]


def test_a_vendors_code_stays_text_in_slack(settings_of):
    url = "https://hooks.example/services/T/B/secret"
    settings = settings_of(
        '[alerts.receivers.r]\ntype = "slack"', PABAL_ALERTS__RECEIVERS__R__URL=url
    )
    opening, closing = posts(settings)
    assert opening.path == "/services/T/B/secret"
    _, details, link = (block["text"] for block in opening.body["blocks"])
    assert details["type"] == "plain_text"
    assert "&lt;!channel&gt; &lt;https://elsewhere.example|*see*&gt; &amp; @here" in details["text"]
    assert link["text"] == "<https://wiki.example/r#calls-failing|Runbook>"
    assert opening.body["text"] == "Critical: [pabal] The vendor x is failing"
    assert closing.body["text"] == "Recovered: [pabal] The vendor x is failing"


def test_a_webhook_gets_the_alert_as_the_api_shows_it(settings_of):
    table = '[alerts.receivers.r]\ntype = "webhook"\nurl = "https://a.example/in?x=1"\ntoken = "t"'
    opening, closing = posts(settings_of(table))
    assert (opening.path, opening.authorization) == ("/in?x=1", "Bearer t")
    first, second = (json.loads(msgspec.json.encode(post.body)) for post in (opening, closing))
    assert (first["event"], first["installation"]) == ("opened", "pabal")
    assert second["event"] == "closed"
    assert second["alert"] == first["alert"] | {"closed_at": "1970-01-01T00:02:00Z"}
    assert first["alert"]["closed_at"] is None


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ('type = "slack"\nurl = "http://hooks.example/hush"', "must use https"),
        ('type = "slack"\nurl = "https://hooks.example/hush hush"', "without spaces"),
        ('type = "slack"\nurl = "https://me:hush@hooks.example/"', "scheme, host and port"),
        ('type = "webhook"\nurl = "http://a.example/"\ntoken = "hush"', "must use https"),
        ('type = "opsgenie"\napi_key = "hush\\nx: y"', "api_key"),
        ('type = "opsgenie"\napi_key = "hush"\nca_file = "nowhere.pem"', "ca_file"),
        ('type = "pagerduty"\nrouting_key = "hush"', "32 letters and digits"),
        ('type = "pager"', "type"),
    ],
)
def test_a_bad_receiver_stops_start_up_and_its_secret_is_not_shown(settings_of, table, complaint):
    with pytest.raises(BadSettings, match=complaint) as refusal:
        settings_of(f"[alerts.receivers.r]\n{table}")
    assert "alerts.receivers" in str(refusal.value)
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize("prefix", ["", JSM_PREFIX, f"{JSM_PREFIX}/"])
async def test_an_overlong_alert_is_cut_to_what_opsgenie_takes(simulators, settings_of, prefix):
    settings = settings_of(simulators.receiver_toml(prefix) + 'team = "messaging"')
    with closing(AlertNotifier("opsgenie", settings)) as notifier:
        for notification in notifications("long " * 100, "<b>" * 10_000):
            assert await notifier.send(notification)
    [alert] = simulators.opsgenie.alerts
    assert (alert.alias, alert.created.responders[0].name) == ("pabal:vendor:x", "messaging")
    assert alert.created.description.startswith(
        "Runbook: https://wiki.example/r#calls-failing\n&lt"
    )
    assert alert.closed_at


@pytest.mark.parametrize(
    "fault",
    [faults.Answer(s, count=2) for s in (401, 404, 503)]
    + [faults.Throttle(count=2), faults.DropAfterReading(count=2)],
)
async def test_a_notice_is_tried_until_it_is_taken(simulators, settings_of, fault, caplog):
    simulators.opsgenie.inject(fault)
    with closing(AlertNotifier("opsgenie", settings_of(simulators.receiver_toml()))) as notifier:
        await until(lambda: notifier.send(notifications()[0]))
    assert simulators.opsgenie.counts.requests == 3
    assert [alert.count for alert in simulators.opsgenie.alerts] == [1]
    assert caplog.messages == ["could not deliver an alert; it will be retried"]


async def test_a_refusal_is_trouble_until_the_receiver_takes_word_of_it(simulators, settings_of):
    simulators.opsgenie.inject(faults.Answer(422, count=1))
    with closing(AlertNotifier("opsgenie", settings_of(simulators.receiver_toml()))) as notifier:
        for notification in notifications():
            await notifier.send(notification)
        bad = notifier.reading
        assert isinstance(bad, Unhealthy)
        assert bad.detail == "It answered 422 when this opened: The vendor x is failing."
        await notifier.probe([Incident("i", bad.subject, "critical", bad.title, "c", 1, 1)])
        assert isinstance(notifier.reading, Healthy)


async def test_a_notice_that_can_never_be_taken_holds_up_no_other(simulators, settings_of, caplog):
    simulators.opsgenie.inject(faults.Answer(422, count=1))
    simulators.opsgenie.inject(faults.Answer(404, count=1))
    with closing(AlertNotifier("opsgenie", settings_of(simulators.receiver_toml()))) as notifier:
        assert [await notifier.send(notification) for notification in notifications()] == [
            True,
            True,
        ]
    assert caplog.messages == ["a receiver permanently refused an alert"]


async def test_pagerduty_merges_a_repeated_opening_and_resolves_it(simulators, settings_of):
    opened, closed = notifications("long " * 300, "x" * 600_000)
    simulators.pagerduty.inject(faults.Throttle(count=1))
    with closing(AlertNotifier("pagerduty", settings_of(simulators.pagerduty_toml()))) as notifier:
        for notification in (opened, opened, closed):
            await until(partial(notifier.send, notification))
    [alert] = simulators.pagerduty.alerts
    assert (alert.dedup_key, alert.count, bool(alert.closed_at)) == ("pabal:vendor:x", 2, True)
    assert alert.triggered.payload.severity == "critical"
    assert alert.triggered.links[0].href == "https://wiki.example/r#calls-failing"


async def test_a_runbook_that_is_no_url_is_not_a_link_in_pagerduty(simulators, settings_of):
    settings = settings_of(simulators.pagerduty_toml(), PABAL_ALERTS__RUNBOOK_URL="runbook.md")
    with closing(AlertNotifier("pagerduty", settings)) as notifier:
        await notifier.send(notifications()[0])
    [alert] = simulators.pagerduty.alerts
    assert alert.triggered.payload.custom_details["runbook"] == "runbook.md#calls-failing"


def test_jira_needs_only_its_key(settings_of):
    settings = settings_of('[alerts.receivers.r]\ntype = "jira"\napi_key = "k"')
    opening, _ = posts(settings)
    assert settings.alerts.receivers["r"].origin_and_path[0] == "https://api.atlassian.com"
    assert (opening.path, opening.authorization) == (f"{JSM_PREFIX}/v2/alerts", "GenieKey k")
