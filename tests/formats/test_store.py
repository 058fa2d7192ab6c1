"""The embedded database, once migrated. The samples are 0.1.0's, and are never regenerated."""

import pytest
from msgspec.structs import asdict, replace

from pabal.alerts.shared_state import SharedAlertState
from pabal.callbacks.payload import payload_for
from pabal.campaigns.chunks import entries_of, outline_of
from pabal.campaigns.rules import CampaignPlan
from pabal.consent import unsubscribe_token
from pabal.consent.tables import subject_of
from pabal.dead_letters.parsing import delivery_in
from pabal.delivery.routing.receipt_breaker import CarrierPath, ReceiptBreakerState
from pabal.domain.events import Status
from pabal.domain.messages import Reach
from pabal.history.search import MessageSearch
from pabal.keys.store import digest_of
from pabal.users.device_store import RegisteredDevice
from tests.formats import values as was
from tests.formats.values import ID, NOW, PHONE, USER
from tests.support.store import Store

WHO = ("shop", USER)


@pytest.fixture
def store(backends):
    return Store(backends.database)


async def test_an_api_key_still_opens_what_it_opened(store):
    [key] = await store.keys.list()
    assert key.digest == digest_of("pabal_sample")
    assert (key.name, key.scopes, key.limits) == ("orders", {"send", "users"}, was.LIMITS)
    assert key.is_live(NOW)


async def test_a_user_is_found_with_their_devices(store):
    assert await store.users.profiles([WHO]) == {WHO: was.PROFILE}
    assert await store.users.carriers([PHONE]) == {PHONE: "lgu"}
    assert await store.devices.of_users([WHO]) == {
        WHO: [
            RegisteredDevice("apns", "ab12", NOW, retired_scope="sandbox"),
            RegisteredDevice("fcm", "t1", NOW),
        ]
    }
    assert await store.devices.remove(*WHO, "fcm", "t1")


async def test_someone_who_was_erased_stays_so(store):
    gone = ("user", "gone")
    assert await store.campaigns.erased_since(NOW, "shop", [gone, ("user", USER)]) == {gone}


async def test_consents_and_refusals_stay_in_force(store):
    for (channel, to, is_user), said in was.CONSENTS.items():
        subject = subject_of("shop", channel, to, is_user=is_user)
        assert await store.consents.in_force([subject]) == {subject: said}
        assert await store.consents.changes(subject) == [(said, "orders", NOW)]


async def test_the_unsubscribe_link_of_an_old_email_names_its_reader(store):
    token = "62dea15c035150b0d7ee62bf73d0e84f51cf6851559f3dee"
    subject, _ = unsubscribe_token.link_in(token, await store.consents.unsubscribe_key())
    assert subject == subject_of("shop", "email", "kim@example.com", is_user=False)


async def test_history_is_read_searched_and_counted(store):
    history = store.history
    assert await history.read(ID) == (was.ACCEPTED, [was.STEP])
    for search in (
        MessageSearch(user=USER),
        MessageSearch(reference="ref-7"),
        MessageSearch(campaign="c1"),
        MessageSearch(caller="orders", status=Status.DELIVERED),
    ):
        assert await history.search(search, limit=9) == [ID]
    assert await history.campaign_counts("c1") == {Status.DELIVERED: 1}
    assert await history.count_sent(was.HOLD.selector, NOW, NOW + 5, NOW + 9) == (1, 0)
    [total] = (await history.stats(NOW, NOW + 60, step=60)).totals
    assert (total.accepted, total.p50_ms) == (1, 1024)
    assert (total.attempts, total.receipts) == ({"sent": 1}, {"delivered": 1})


async def test_what_was_parked_comes_due(store):
    assert await store.waiting.held_by("h1") == 1
    assert await store.waiting.claim_due("bulk", NOW + 5, limit=9) == [was.SCHEDULED, was.HELD]


async def test_a_plan_falls_back_once_a_new_miss_joins_the_old(store):
    assert await store.fallbacks.note([], [replace(was.MISS, delivery_id=7)]) == [was.PLAN]


async def test_an_awaited_delivery_is_polled_for_and_either_half_finds_the_other(store):
    receipts, until = store.receipts, NOW + 3600
    assert await receipts.claim_due("nhn", NOW + 60, pause=1, limit=9) == [was.AWAITED]
    pairs = [(was.AWAITED, was.REPORT), (was.UNANSWERED, was.REPORT)]
    assert await receipts.pair([was.AWAITED], [], poll_after=1, until=until) == pairs
    assert await receipts.pair([], [was.REPORT], poll_after=1, until=until) == pairs


async def test_a_dead_letter_keeps_its_record_and_can_be_erased(store):
    letters = store.dead_letters
    assert await letters.jobs.get("j1") == was.JOB
    assert await letters.page(was.SELECTION, "waiting", None, limit=9) == [was.LETTER]
    [original] = (await letters.originals([was.LETTER])).values()
    assert delivery_in(original) == was.DELIVERY
    assert (original.key, original.headers) == (was.DELIVERY.log_key(), [("own", b"1")])
    await letters.erase(*WHO, addresses=[])
    assert await letters.of_messages([ID]) == []


async def test_a_campaign_goes_on_from_its_last_row_with_the_same_ids(store):
    [campaign] = await store.campaigns.sending()
    plan = CampaignPlan(campaign)
    new_fields = {"reach": Reach(), "real_app": None}
    assert asdict(plan.request) == asdict(was.CAMPAIGN_REQUEST) | new_fields
    assert plan.report == was.DRY_RUN
    assert (campaign.last_row, campaign.queued, plan.expires_at) == (2, 1, NOW + 900)
    chunk = await store.campaigns.chunk_after("c1", campaign.last_row)
    assert (outline_of(chunk), entries_of(chunk)) == (was.OUTLINE, was.ENTRIES)
    assert plan.message_id(3) == "03bb2cc3d80000000000000077034a4d"


async def test_a_callback_signs_as_before_and_repeats_no_news(store):
    callback, [notice] = await store.callbacks.exchange("orders", [], 9, NOW + 30, NOW + 60)
    assert (callback.url, callback.last_failure) == ("https://example.com/hook", "HTTP 500")
    assert callback.secrets(NOW) == ["new sample", "old sample"]
    assert (notice.message_id, notice.failures) == (ID, 1)
    story = await store.history.read(ID)
    assert payload_for(*story, acknowledged=notice.acknowledged) is None
    assert payload_for(*story, acknowledged=None).webhook_id == f"msg_{ID}_a07b122b"


async def test_what_operators_set_stays_set(store):
    template = await store.templates.get("shipped")
    assert (template.version, template.wording, template.created_at) == (1, was.WORDING, was.TODAY)
    distrusted = {CarrierPath("sms", "nhn", "kt"): ReceiptBreakerState(trusted=False, since=NOW)}
    assert await store.routes.read_current() == ({"sms": was.WEIGHTS}, distrusted)
    assert await store.holds.in_force() == [was.HOLD]
    assert await store.holds.cancelled_since(0) == {ID: NOW + 900}


async def test_the_audit_trail_and_past_incidents_are_kept(store):
    [entry] = await store.audit.page(None, 9, actor="ops", via="api", key_id="k1", outcome="ok")
    assert (entry.action, entry.target, entry.details) == ("hold.place", "h1", {"lane": "bulk"})
    assert await SharedAlertState(store.alerts).read() == [was.LEDGER]
