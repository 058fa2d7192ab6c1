"""How intake renders a template for many recipients: what it reads, shares and refuses."""

import asyncio

import pytest
from msgspec import convert

from pabal.delivery.intake.preparing import RequestPreparer
from pabal.delivery.intake.requests import MessageRequest
from pabal.delivery.intake.validation import Validator
from pabal.delivery.routing.slots import open_vendors
from pabal.domain.messages import InvalidField
from pabal.settings import load_settings
from pabal.templates.cache import TemplateCache
from pabal.templates.rules import TemplateContent, TemplateTexts
from pabal.users.rules import UserProfile
from pabal.users.store import UserStore
from tests.support.store import open_store

SETTINGS = """
[providers.solapi]
type = "solapi"
api_key = "key"
api_secret = "secret"
sender = "02-1588-1234"
url = "https://127.0.0.1:9"
"""
ENGLISH = {"en": TemplateTexts(body="Hello {{ n }}")}


@pytest.fixture
def profile_reads(monkeypatch):
    """The users that each query asked for. Those with an odd number speak English."""
    reads = []

    async def profiles(_store, wanted):
        reads.append(wanted)
        return {key: UserProfile(locale="en") for key in wanted if int(key[1]) % 2}

    monkeypatch.setattr(UserStore, "profiles", profiles)
    return reads


@pytest.fixture
async def prepare(tmp_path):
    (tmp_path / "pabal.toml").write_text(SETTINGS)
    settings = load_settings(tmp_path / "pabal.toml", {})

    async def run(to, **texts):
        await store.templates.put("t", TemplateContent(syntax="liquid", **texts), "tests", 0)
        request = {"channel": "sms", "lane": "bulk", "to": to, "template": "t"}
        [valid] = await preparer.prepare([convert(request, MessageRequest)])
        return [target.content for target in valid.targets]

    async with open_store(settings) as store, open_vendors(settings) as vendors:
        await store.migrate()
        templates = TemplateCache(store.database)
        preparer = RequestPreparer(Validator(settings, vendors), templates, store.database)
        yield run


def users(count, **variables):
    return [{"user": str(n), "variables": variables} for n in range(count)]


async def test_profiles_are_read_once_and_equal_texts_share_one_object(prepare, profile_reads):
    contents = await prepare(users(1000, n=1), body="안녕 {{ n }}", locales=ENGLISH)
    assert [content.body for content in contents] == ["안녕 1", "Hello 1"] * 500
    assert len(set(map(id, contents))) == 2
    assert list(map(len, profile_reads)) == [1000]


async def test_no_profile_is_read_for_a_template_that_is_the_same_for_all(prepare, profile_reads):
    await prepare(users(2, n=1), body="{{ n }}")
    assert profile_reads == []


async def test_an_error_names_the_recipient_whose_language_has_it(prepare, profile_reads):
    with pytest.raises(InvalidField) as refused:
        await prepare(users(2), body="안녕", locales=ENGLISH)
    assert refused.value.field == "to[1].variables.n"


async def test_a_slow_template_is_refused_early_and_lets_other_work_run(prepare, monkeypatch):
    """Each of its 50 steps takes a millisecond by this clock: too slow only in bulk."""
    now, others_ran_at = 0.0, set()

    def clock():
        nonlocal now
        now += 0.001
        return now

    async def other_work():
        while True:
            others_ran_at.add(now)
            await asyncio.sleep(0)

    monkeypatch.setattr("pabal.templates.budget.thread_time", clock)
    monkeypatch.setattr("pabal.templates.budget._READ_EVERY", 0)
    monkeypatch.setattr("pabal.delivery.intake.preparing.monotonic", lambda: now)
    other = asyncio.create_task(other_work())
    with pytest.raises(InvalidField, match=r"5 ms a recipient.*to\[1\d\]") as refused:
        await prepare(users(1000), body="{% for i in (1..49) %}.{% endfor %}")
    other.cancel()
    assert refused.value.code == "template_limit"
    assert len(others_ran_at) >= 10
