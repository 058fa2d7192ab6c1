"""Dead letters and their jobs, as the API takes and shows them."""

from datetime import datetime
from typing import Annotated, get_args

from msgspec import Meta, Struct

from pabal.channels.registry import DEVICE_KINDS
from pabal.dead_letters.outcomes import ReplayOutcomes
from pabal.dead_letters.parsing import delivery_in
from pabal.dead_letters.rules import (
    Action,
    DeadLetter,
    DeadLetterJob,
    DeadLetterState,
    JobState,
    OriginalRecord,
    ReplayResult,
    Selection,
)
from pabal.dead_letters.store import CauseGroup
from pabal.domain.masking import masked
from pabal.domain.messages import Channel, Content, Lane, RecipientKind
from pabal.infra.problem_body import ProblemBody
from pabal.infra.request_fields import AwareDatetime, Label, RequestBody
from pabal.infra.times import utc_datetime_ms
from pabal.keys.rules import Rate


class Filter(RequestBody, frozen=True):
    cause: Label | None = None
    lane: Lane | None = None
    channel: Channel | None = None
    provider: Label | None = None
    caller: Label | None = None
    topic: Label | None = None
    message: Label | None = None
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None

    def selection(self) -> Selection:
        fields = {name: getattr(self, name) for name in Selection.__struct_fields__}
        for name in ("since", "until"):
            fields[name] = fields[name] and fields[name].timestamp()
        return Selection(**fields)


class DiscardRequest(Filter, frozen=True):
    """Selects the waiting dead letters that meet every condition given, or all if none is."""

    dry_run: Annotated[bool, Meta(description="Only count what would happen.")] = False


class ReplayRequest(DiscardRequest, frozen=True):
    """Selects the waiting dead letters that meet every condition given, or all if none is."""

    rate: Rate = 100.0


class LetterView(Struct):
    id: str
    state: DeadLetterState
    died_at: datetime
    cause: str
    topic: str | None
    partition: int | None
    offset: int | None
    lane: Lane | None
    message: str | None
    channel: Channel | None
    provider: str | None
    caller: str | None
    expires_at: datetime | None
    to: dict[RecipientKind, str] | None = None
    address: str | None = None
    content: Annotated[Content, Meta(description="Only with `keep_content`.")] | None = None
    error: Annotated[ProblemBody, Meta(description="Of a request from a topic.")] | None = None
    reference: str | None = None
    idempotency_key: str | None = None


class CauseView(Struct):
    cause: str
    count: int
    expired: Annotated[int, Meta(description="Of them, too old to be sent.")]
    oldest: datetime
    newest: datetime


class LetterPage(Struct):
    groups: Annotated[list[CauseView], Meta(description="The 100 largest; on the first page.")]
    items: list[LetterView]
    next: str | None


class JobView(Struct):
    """A replay or discard job and its progress. In a dry run, the counts say what would happen."""

    id: str
    action: Action
    state: JobState
    dry_run: bool
    filter: Filter
    rate: float | None
    started_by: str
    started_at: datetime
    ended_at: datetime | None
    total: Annotated[int, Meta(description="Letters that matched at the start.")]
    done: Annotated[int, Meta(description="The sum of the counts below.")]
    replayed: Annotated[int, Meta(description="Queued again. `outcomes` says what followed.")]
    expired: int
    got_through: Annotated[int, Meta(description="Sent after all, or by a fallback.")]
    discarded: int
    under_way: Annotated[int, Meta(description="Left waiting: it may yet get through.")]
    no_topic: Annotated[int, Meta(description="Left waiting: no topic of ours takes it.")]


class JobReport(JobView):
    outcomes: ReplayOutcomes


class JobList(Struct):
    items: list[JobView]


def letter_view(letter: DeadLetter, original: OriginalRecord | None) -> LetterView:
    view = LetterView(
        id=letter.id.to_bytes(8, signed=True).hex(),
        state=letter.state,
        died_at=utc_datetime_ms(letter.died_at),
        cause=letter.cause,
        topic=letter.topic,
        partition=letter.partition,
        offset=letter.offset,
        lane=letter.lane,
        message=letter.message_id,
        channel=letter.channel,
        provider=letter.provider,
        caller=letter.caller,
        expires_at=utc_datetime_ms(letter.expires_at) if letter.expires_at else None,
    )
    if original and (refusal := original.refusal):
        view.error, view.reference = refusal.error, refusal.reference
        view.idempotency_key = refusal.idempotency_key
    elif original and (delivery := delivery_in(original)):
        message = delivery.message
        is_token = message.kind in DEVICE_KINDS
        view.to = {message.kind: masked(message.to) if is_token else message.to}
        view.address = masked(delivery.address)
        view.content = message.content if message.keep_content else None
    return view


def cause_view(group: CauseGroup) -> CauseView:
    cause, count, expired, oldest, newest = group
    return CauseView(cause, count, expired, utc_datetime_ms(oldest), utc_datetime_ms(newest))


def job_view(job: DeadLetterJob) -> JobView:
    fields = {name: getattr(job.selection, name) for name in Selection.__struct_fields__}
    for name in ("since", "until"):
        fields[name] = None if fields[name] is None else utc_datetime_ms(fields[name])
    return JobView(
        id=job.id,
        action=job.action,
        state=job.state,
        dry_run=job.dry_run,
        filter=Filter(**fields),
        rate=job.rate if job.action == "replay" else None,
        started_by=job.started_by,
        started_at=utc_datetime_ms(job.started_at),
        ended_at=utc_datetime_ms(job.ended_at) if job.ended_at else None,
        total=job.total,
        done=sum(job.fates.values()),
        **{result: job.fates.get(result, 0) for result in get_args(ReplayResult)},
    )
