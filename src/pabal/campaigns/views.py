"""The request and response bodies of the campaign API."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from pabal.attachments.rules import AttachmentRequests
from pabal.audiences.rules import Audience
from pabal.categories.fields import CategoryName
from pabal.delivery.intake.requests import MessageRequest, Recipient
from pabal.domain.messages import DEFAULT_APP, Channel, Content, Lane, RecipientKind
from pabal.holds.views import HoldView
from pabal.infra.request_fields import Label, RequestBody
from pabal.templates.fields import TemplateName, Variables, Version

BAD_ROWS_LISTED = 100
SAMPLES = 3

CampaignState = Literal[
    "draft",  # It has no file yet.
    "checking",
    "invalid",  # Its file cannot be used at all.
    "ready",
    "scheduled",
    "sending",
    "paused",
    "finished",
    "cancelled",
    "expired",  # Before every row was queued, or before any message was sent.
]
Encoding = Literal["utf-8", "utf-16", "utf-16-le", "cp949", "cp1252"]


class CampaignRequest(RequestBody, frozen=True):
    """What a campaign sends. `#{column}` in the text is filled from each row of the file.

    With `audience` there is no file, and the variables are each user's attributes.
    """

    channel: Channel
    lane: Annotated[Lane, Meta(description="`bulk` or `ad`.")]
    name: Annotated[Label, Meta(description="For people, such as the file's name.")] | None = None
    app: Label = DEFAULT_APP
    title: str | None = None
    body: str | None = None
    html: str | None = None
    template: TemplateName | None = None
    template_version: Version | None = None
    variables: Annotated[Variables, Meta(description="For empty cells and absent columns.")] = {}
    data: dict[str, str] | None = None
    ttl: Annotated[int, Meta(ge=1, description="Seconds from the start or `send_at`.")] | None = (
        None
    )
    send_at: Annotated[datetime, Meta(tz=True, description="Up to 30 days ahead.")] | None = None
    fallback: Annotated[list[Channel], Meta(max_length=2)] = []
    rate: Annotated[float, Meta(ge=0.01, le=1e6, description="Messages a second.")] | None = None
    sheet: Annotated[Label, Meta(description="Of a workbook with several lists.")] | None = None
    encoding: Annotated[Encoding, Meta(description="If the dry run shows it misread.")] | None = (
        None
    )
    columns: Annotated[
        dict[RecipientKind, Label],
        Meta(description="The heading of the recipients' column, if it is not a usual one."),
    ] = {}
    category: CategoryName | None = None
    audience: Annotated[Audience, Meta(description="In place of a file.")] | None = None
    local_time: (
        Annotated[datetime, Meta(tz=False, description="By each user's clock, with no offset.")]
        | None
    ) = None
    image: str | None = None
    link: str | None = None
    collapse_key: str | None = None
    fcm: dict[str, Any] | None = None
    apns: dict[str, Any] | None = None
    reply_to: str | None = None
    attachments: AttachmentRequests | None = None

    def message_to(self, recipients: list[Recipient]) -> MessageRequest:
        """Return the ordinary message request that sends this content to these recipients."""
        return MessageRequest(
            self.channel,
            recipients,
            self.lane,
            self.app,
            title=self.title,
            body=self.body,
            html=self.html,
            template=self.template,
            template_version=self.template_version,
            data=self.data,
            ttl=self.ttl,
            send_at=self.send_at,
            fallback=self.fallback,
            category=self.category,
            variables=self.variables or None,
            image=self.image,
            link=self.link,
            collapse_key=self.collapse_key,
            fcm=self.fcm,
            apns=self.apns,
            reply_to=self.reply_to,
            attachments=self.attachments,
        )


class TestSendRequest(RequestBody, frozen=True):
    """Who is to get the campaign's message now. They need not be among its recipients."""

    users: Annotated[list[Label], Meta(min_length=1, max_length=20)]


class BadRow(Struct, frozen=True):
    row: Annotated[int, Meta(description="Its number, as a spreadsheet shows it.")]
    reason: str


class Sample(Struct, frozen=True):
    """A row's message as it will be sent."""

    row: int
    to: dict[RecipientKind, str]
    content: Content


class Forecast(Struct):
    """What will become of the recipients if nothing changes. Each is in one of three counts."""

    as_of: Annotated[datetime, Meta(description="It assumes a start at this time.")]
    now: Annotated[int, Meta(description="Those who get it as soon as their turn comes.")] = 0
    later: Annotated[dict[str, int], Meta(description="`scheduled` or `quiet_hours`.")] = {}
    never: Annotated[dict[str, int], Meta(description="By the reason they will end with.")] = {}
    cost: Annotated[float, Meta(description="Of those who get it, now or later.")] = 0
    seconds: (
        Annotated[float, Meta(description="How long sending takes, if any rate limits it.")] | None
    ) = None
    rate: Annotated[float, Meta(description="Its own or its key's, if lower.")] | None = None
    deliveries: Annotated[dict[str, int], Meta(description="By push provider or channel.")] = {}


class Report(Struct):
    """The dry run: what the file holds. `rows` is `recipients` + `merged` + `bad`."""

    rows: int = 0
    recipients: int = 0
    merged: Annotated[int, Meta(description="Rows whose recipient an earlier row has.")] = 0
    bad: int = 0
    bad_rows: Annotated[list[BadRow], Meta(description="The first 100. The export has all.")] = []
    skipped_fallbacks: Annotated[
        int, Meta(description="Recipients with a fallback channel that cannot carry their text.")
    ] = 0
    skipped_fallback_rows: Annotated[list[BadRow], Meta(description="The first 100.")] = []
    cost: Annotated[float, Meta(description="The most that its own channel can cost.")] = 0
    fallback_cost: Annotated[
        float, Meta(description="The most that is added if every message falls back.")
    ] = 0
    samples: Annotated[list[Sample], Meta(description="Dropped when the campaign ends.")] = []
    source: Annotated[str, Meta(description="How the file was read.")] = ""
    columns: Annotated[dict[RecipientKind, str], Meta(description="Where recipients are.")] = {}
    time_zones: Annotated[
        dict[str, int], Meta(description="An audience's recipients by zone, with `local_time`.")
    ] = {}
    forecast: Forecast | None = None


class CampaignView(Struct):
    id: str
    name: str | None
    state: CampaignState
    problem: Annotated[str, Meta(description="Why it is `invalid`, `paused` or `expired`.")] | None
    caller: str
    channel: Channel
    lane: Lane
    template: str | None
    template_version: int | None
    category: str | None
    rate: float | None
    report: Annotated[Report, Meta(description="It grows while `checking`.")] | None
    queued: Annotated[int, Meta(description="Recipients handed to the senders so far.")]
    created_at: datetime
    started_at: datetime | None
    send_at: datetime | None
    local_time: datetime | None
    audience: Audience | None
    expires_at: datetime | None
    ended_at: datetime | None


class OutcomeCount(Struct, frozen=True):
    status: Annotated[str, Meta(description="A message's, or `waiting`, `queued` or `erased`.")]
    reason: str | None
    count: int


class CampaignText(Struct, frozen=True):
    """The campaign's own text or its template's, before any variable is filled in."""

    title: str | None
    body: str | None
    html: str | None
    image: str | None
    link: str | None


class CampaignProgress(CampaignView):
    text: CampaignText
    total: Annotated[int, Meta(description="Its recipients, once it has started.")]
    outcomes: Annotated[list[OutcomeCount], Meta(description="They add up to `total`.")]
    counts: Annotated[
        dict[str, int], Meta(description="`outcomes` by status, for the statuses of a message.")
    ]
    done: Annotated[int, Meta(description="Those that are sent, or never will be.")]
    opened: Annotated[int, Meta(description="Messages that the app reported as opened.")]
    pauses: Annotated[list[HoldView], Meta(description="The holds that `resume` would lift.")]


class Campaigns(Struct):
    items: list[CampaignView]
    next: str | None
