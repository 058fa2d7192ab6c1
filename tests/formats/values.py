"""What release 0.1.0 was given to store, with every field that it had and none at its default.

These follow the code when a name changes; the files in `0.1.0/` do not. Fields of arrays are given
by name, so that a change of their order shows.
"""

from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from pabal.alerts.incidents import Incident
from pabal.alerts.shared_state import IncidentList
from pabal.callbacks.changes import ChangedMessages
from pabal.campaigns.chunks import RowOutcomes, RowToSend
from pabal.campaigns.views import BadRow, CampaignRequest, Sample
from pabal.campaigns.views import Report as DryRun
from pabal.consent.rules import ConsentLevel, ConsentStatement
from pabal.dead_letters.rules import DeadLetter, DeadLetterJob, Selection
from pabal.delivery.fallback.rules import FallbackNotice, FallbackPlan
from pabal.delivery.intake.requests import MessageRequest, Recipient
from pabal.delivery.intake.validation import Target, ValidRequest
from pabal.delivery.schedule.records import Parked
from pabal.domain.events import AcceptedMessage, DeliveryEvent, EventBatch, Status, TokenRetirement
from pabal.domain.messages import AlimTalk, Content, Delivery, FallbackChannel, Message
from pabal.domain.outcomes import Verdict
from pabal.domain.receipts import Awaited, Receipt, ReceiptBatch, ReceivedReceipt, Result, Ticket
from pabal.domain.weights import Weights
from pabal.holds.rules import Hold, Selector
from pabal.keys.rules import Limits
from pabal.templates.rules import TemplateContent
from pabal.users.store import UserProfile

SAMPLES = Path(__file__).parent / "0.1.0"
NOW = 4_102_444_800
"""The clock stood at 2100, so that nothing has expired."""
TODAY = datetime.fromtimestamp(NOW, UTC)
ID = "03bb2cc3d800123456789abcde0030e5"
DELIVERY_ID = 330_103_691_048_006_604
PHONE = "+821020000000"
USER = "김\x10u-17"
"""With a character that the database escapes."""

CONTENT = Content(
    title="주문",
    body="가는 중",
    data={"order": "7"},
    collapse_key="orders",
    fcm={"android": {"priority": "high"}},
    apns={"headers": {"apns-priority": "5"}},
    html="<p>가는 중</p>",
    alimtalk=AlimTalk(templates={"nhn": "T1"}, variables={"name": "김"}),
    unsubscribe_url="https://example.com/u",
)
MESSAGE = Message(
    *(1, ID, "orders", "alimtalk", "bulk", "user", USER, CONTENT, NOW + 600.5),
    app="shop",
    ordering_key="order-7",
    keep_content=True,
    carrier="kt",
    fallback=(FallbackChannel("sms", Content(body="문자")),),
    leg_ends_at=NOW + 300,
    send_at=NOW + 1,
    template="shipped",
    campaign="c1",
    trace=f"00-{'1' * 32}-{'2' * 16}-01",
)
DELIVERY = Delivery(
    *(1, DELIVERY_ID, MESSAGE, "alimtalk", PHONE),
    siblings=2,
    generation=1,
    attempts=3,
    not_before=NOW + 5,
    last_provider="nhn",
    ruled_out=("solapi",),
)
UNORDERED = replace(DELIVERY, message=replace(MESSAGE, ordering_key=None))
SCHEDULED = Parked(1, 11, NOW + 1, start=(MESSAGE, "alimtalk"))
HELD = Parked(1, 12, NOW + 5, delivery=DELIVERY, hold="h1")
PLAN = FallbackPlan(1, MESSAGE, [DELIVERY_ID, 7])
MISS = FallbackNotice(1, ID, "alimtalk", DELIVERY_ID, NOW + 600.5)
CHANGED = ChangedMessages(1, "orders", [ID])

TICKET = Ticket(message_id=ID, delivery_id=DELIVERY_ID, expires_at=NOW + 601, lane="bulk")
AWAITED = Awaited(
    *(TICKET, "nhn", "r1:1", "alimtalk", "bulk", PHONE, NOW + 2),
    carrier="kt",
    caller="orders",
    campaign="c1",
    has_fallback=True,
)
UNANSWERED = replace(AWAITED, vendor_id=None, unanswered=True)
REPORT = ReceivedReceipt(
    "nhn", NOW + 3, Receipt(TICKET, Result.UNREACHABLE, code="3019", carrier="lgu")
)
OPT_OUT = ReceivedReceipt("nhn", NOW + 4, Receipt.opt_out(PHONE, "bulk"))
RECEIPTS = ReceiptBatch(1, [AWAITED, UNANSWERED], [REPORT, OPT_OUT])

ACCEPTED = AcceptedMessage(
    id=ID,
    caller="orders",
    app="shop",
    channel="alimtalk",
    lane="bulk",
    kind="user",
    to=USER,
    expires_at=NOW + 600.5,
    reference="ref-7",
    content=CONTENT,
    fallback=("sms",),
    template="shipped",
    campaign="c1",
    send_at=NOW + 1,
)
STEP = DeliveryEvent(
    message_id=ID,
    delivery_id=DELIVERY_ID,
    at=NOW + 2,
    status=Status.DELIVERED,
    final=True,
    reason="replayed",
    provider="nhn",
    address="…0000",
    siblings=2,
    verdict=Verdict.SENT,
    code="1000",
    vendor_id="r1:1",
    duration_ms=31,
    channel="alimtalk",
    receipt=True,
    carrier="kt",
    lane="bulk",
    caller="orders",
    campaign="c1",
    waited_ms=1000,
)
RETIREMENT = TokenRetirement(
    app="shop",
    kind="apns",
    token="ab12",
    dead_at=NOW + 1,
    code="BadDeviceToken",
    scope="sandbox",
    found_at=NOW + 2,
    doubted_since=NOW - 60,
)
EVENTS = EventBatch(1, [ACCEPTED], [STEP], [RETIREMENT])

LETTER = DeadLetter(
    id=-8_097_599_842_442_539_670,
    died_at=NOW,
    reason="account_refused",
    cause="account_refused: nhn: -1000",
    topic="pabal.send.bulk.alimtalk",
    partition=3,
    offset=42,
    lane="bulk",
    message_id=ID,
    channel="alimtalk",
    provider="nhn",
    caller="orders",
    expires_at=NOW + 600.5,
    successor=154_727_129_922_158_823,
)
SELECTION = Selection(
    "account_refused", "bulk", "alimtalk", "nhn", "orders", LETTER.topic, ID, NOW - 1, NOW + 1
)
JOB = DeadLetterJob(
    *("j1", "replay", SELECTION, True, 2.5, "ops", NOW + 10, 3),
    state="cancelled",
    ended_at=NOW + 20,
    after=(NOW, 7),
    fates={"replayed": 1, "under_way": 1},
)

PROFILE = UserProfile(phone=PHONE, email="Kim@example.com", time_zone="Asia/Seoul", carrier="kt")
CONSENTS = {
    ("push", USER, True): ConsentStatement(ConsentLevel.ANY_TIME, NOW - 3, "app"),
    ("sms", PHONE, False): ConsentStatement(ConsentLevel.BY_DAY, NOW - 2, "form"),
    ("email", "Kim@example.com", False): ConsentStatement(ConsentLevel.REFUSED, NOW - 1, "link"),
}
LIMITS = Limits(channels=frozenset({"sms"}), lanes=frozenset({"bulk"}), rate=2.5)
WORDING = TemplateContent("주문", "#{name}님", "<p>#{name}</p>", sms="문자", alimtalk={"nhn": "T1"})
WEIGHTS = Weights({"nhn": 3, "solapi": 1}, carriers={"kt": {"solapi": 1}})
HOLD = Hold(
    *("h1", Selector("shipped", "orders", "c1", "bulk"), "a typo", "ops", NOW),
    state="discarded",
    ended_by="lead",
    ended_at=NOW + 9,
)
INCIDENT = Incident(
    *("i1", "redis", "critical", "Redis is away", "redis", NOW, NOW + 5),
    findings={"redis": "refused"},
    effects={"bulk": "waits"},
    told={"slack": 2},
    closed_at=NOW + 60,
)
LEDGER = IncidentList([INCIDENT])

ASKED = {
    "channel": "push",
    "lane": "bulk",
    "app": "shop",
    "title": "주문",
    "body": "#{name}님",
    "html": "<p>#{name}</p>",
    "template": "shipped",
    "template_version": 1,
    "variables": {"name": "고객"},
    "data": {"order": "7"},
    "ttl": 900,
    "send_at": TODAY,
    "fallback": ["sms"],
}
CAMPAIGN_REQUEST = CampaignRequest(
    **ASKED, name="june.xlsx", rate=2.5, sheet="VIP", encoding="cp949", columns={"user": "회원"}
)
DRY_RUN = DryRun(
    rows=4,
    recipients=2,
    merged=1,
    bad=1,
    bad_rows=[BadRow(4, "is empty")],
    samples=[Sample(2, {"user": "u-17"}, Content(body="김님"))],
    source="Excel",
    columns={"user": "회원"},
)
OUTLINE = RowOutcomes(good=[2, 3], bad={4: "is empty"}, merged={5: 2})
ENTRIES = [
    RowToSend(row=2, kind="user", to="u-17", variables={"name": "김"}),
    RowToSend(row=3, kind="user", to="u-18", variables=None),
]

_EVERY_FIELD = MessageRequest(
    **ASKED,
    to=[
        Recipient(
            "u-17", "t1", "ab12", PHONE, "kim@example.com", carrier="kt", variables={"name": "김"}
        )
    ],
    ordering_key="order-7",
    reference="ref-7",
    collapse_key="orders",
    fcm=CONTENT.fcm,
    apns=CONTENT.apns,
    keep_content=True,
)
BATCH = [
    ValidRequest(request, "bulk", [Target("user", "u-17", "push", None, Content(), ())], size=0)
    for request in (_EVERY_FIELD, MessageRequest("push", [Recipient("u-17")]))
]
"""Its fingerprint must survive both a field that is renamed and a default that is added."""
