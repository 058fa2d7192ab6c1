"""The examples in the manual, taken from its pages and run against a real platform."""

import json
import re
import sys
import tomllib

import msgspec
import pytest
import pytest_asyncio

from pabal.domain.final_outcomes import FinalOutcome
from pabal.settings import load_settings
from pabal.settings.callbacks import CallbackSettings
from pabal.simulator import faults
from tests.callbacks.receiver import open_receiver
from tests.docs.pages import DOCS, examples, run, texts_to
from tests.support.site import open_site
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(tmp_path_factory):
    providers = {"android": {}, "solapi": {}, "mail": {}}
    async with open_site(tmp_path_factory.mktemp("site"), providers=providers) as site:
        site.key = site.http.headers["authorization"].removeprefix("Bearer ")
        yield site


async def run_python(site, page, key):
    """Runs a page's Python as one program. Each `print` must print the comment beside it."""
    program = examples(page, "python")
    printed = await run(site, sys.executable, "-c", program, PABAL_KEY=key)
    assert printed.splitlines() == re.findall(r"print\(.*\)  # (.*)", program)


async def test_the_quickstart_sends_a_text_and_a_push(site):
    page = "getting-started/quickstart.md"
    [command] = re.findall(r"^pabal send .*", examples(page, "sh"), re.MULTILINE)
    assert "delivered" in await run(site, "bash", "-ec", command, PABAL_KEY=site.key)
    await site.register("u-17", fcm="token-of-the-demo")
    await run_python(site, page, site.key)


async def test_the_sending_guide_takes_a_new_team_from_a_key_to_a_delivered_message(site):
    shell = examples("guides/sending.md", "sh").replace("http://127.0.0.1:8080", site.url)
    printed = await run(site, "bash", "-ec", f'{shell}\necho; echo "$PABAL_KEY"')
    *_, looked_up, key = printed.splitlines()
    assert json.loads(looked_up)["status"] == "delivered"

    await run_python(site, "guides/sending.md", key)
    for number, name in (("+821020000000", "민지"), ("+821020000010", "하준")):
        arrived = ("SMS", f"{name}님, 주문하신 음식이 도착했습니다.")
        assert texts_to(site, number).count(arrived) == 1


async def test_the_templates_guide_sends_each_channel_its_own_text(site):
    await run_python(site, "guides/templates.md", site.key)
    assert texts_to(site, "+821020000040") == [("SMS", "[Shop] Minsu has picked up order 124")]


async def test_the_alimtalk_guide_goes_from_an_approved_template_to_a_delivered_message(
    site, tmp_path
):
    page, number = "guides/alimtalk.md", "+821020000050"
    (tmp_path / "pabal.toml").write_text(examples(page, "toml").replace("…", "0"), encoding="utf-8")
    assert "solapi" in load_settings(tmp_path / "pabal.toml", {}).channels["alimtalk"]

    approval = msgspec.json.decode(examples(page, "sh").split("'")[1], type=faults.Fault)
    assert approval.text == examples(page, "text").strip()
    site.vendors.solapi.inject(approval)
    await run_python(site, page, site.key)
    assert texts_to(site, number) == [("ATA", "민지님, 주문하신 음식이 5분 뒤에 도착합니다.")]
    assert site.received(number)[0].payload["variables"]["#{order}"] == "A-124"

    site.vendors.solapi.inject(faults.FailDelivery("3104", tokens={number}, count=1))
    await run(site, sys.executable, "-c", examples(page, "python"), PABAL_KEY=site.key)
    assert texts_to(site, number)[2:] == [("SMS", "[가게] 음식이 5분 뒤에 도착합니다.")]


async def test_the_order_updates_guide_reaches_each_user_in_their_language(site):
    page, numbers = "guides/order-updates.md", ("+821020000060", "+821020000070")
    for approval in examples(page, "json").splitlines():
        site.vendors.solapi.inject(msgspec.json.decode(approval, type=faults.Fault))
    site.vendors.fcm.inject(faults.DeadTokens({"token-of-minji", "token-of-alex"}))
    await run_python(site, page, site.key)
    assert [texts_to(site, number) for number in numbers] == [
        [("ATA", "Bibimbap x2, Cola x1, 총 ₩23,500. 19:30 도착 예정")],
        [("ATA", "Bibimbap x2, Cola x1, ₩23,500 in all. Due at 10:30")],
    ]


async def test_the_login_codes_guide_sends_a_code_in_the_language_given(site):
    await run_python(site, "guides/login-codes.md", site.key)
    assert texts_to(site, "+821020000080") == [("SMS", "[Shop] Your verification code is 048213.")]


async def test_the_reference_names_every_reason():
    page = (DOCS / "reference/statuses.md").read_text(encoding="utf-8")
    assert [e.reason for e in FinalOutcome if e.reason and f"`{e.reason}`" not in page] == []


async def test_the_page_on_callbacks_sets_one_and_receives_it(site, monkeypatch, capsys):
    table = tomllib.loads(examples("reference/callback-rules.md", "toml"))["callbacks"]
    assert msgspec.convert(table, CallbackSettings) == CallbackSettings()
    key, page = await site.create_key("orders", "send"), {}
    exec(examples("guides/callbacks.md", "python"), page)
    async with open_receiver() as receiver:
        shell = examples("guides/callbacks.md", "sh").replace(
            "https://orders.example.com", receiver.url
        )
        secret = json.loads(await run(site, "bash", "-ec", shell))["secret"]
        monkeypatch.setenv("PABAL_CALLBACK_SECRET", secret)
        request = {"channel": "push", "to": [{"user": "none"}], "body": "Hi", "reference": "r-1"}
        await site.send(request, **key)
        heard = await until(lambda: next((h for h in receiver.heard if b"r-1" in h.body), None))
        await site.http.delete("/v1/callbacks/orders")
    assert [page["receive"](heard.headers, body) for body in (heard.body, b"{}")] == [204, 401]
    assert capsys.readouterr().out == "r-1 suppressed\n"
    assert heard.data.keys() == json.loads(examples("guides/callbacks.md", "json"))["data"].keys()


async def test_the_categories_guide_limits_codes_and_honours_a_preference(site):
    await run_python(site, "guides/categories.md", site.key)
