"""/v1/dead-letters: lists what could not be sent, and replays or discards it."""

import asyncio
import secrets
import time
from typing import Annotated

from msgspec import Meta
from msgspec.structs import asdict, replace

from pabal.dead_letters.outcomes import MOST_FOLLOWED, replay_outcomes
from pabal.dead_letters.rules import Action, DeadLetter, DeadLetterJob, DeadLetterState, Position
from pabal.dead_letters.store import DeadLetterStore
from pabal.dead_letters.views import (
    DiscardRequest,
    Filter,
    JobList,
    JobReport,
    JobView,
    LetterPage,
    ReplayRequest,
    cause_view,
    job_view,
    letter_view,
)
from pabal.framework.http.endpoints import Call, Endpoint, query_of
from pabal.framework.http.problems import Problem
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.history.store import HistoryStore
from pabal.infra.field_errors import matching
from pabal.infra.request_fields import typed_as
from pabal.keys.rules import HIGHEST_RATE

_WAIT_FOR_A_JOB = 4.0
_POLL_INTERVAL = 0.1

_Cursor = Annotated[str, matching(r"^[0-9]{1,12}\.[0-9]{1,20}_[0-9a-f]{16}\Z", "a page's `next`")]


class _Query(Filter, frozen=True):
    state: DeadLetterState = "waiting"
    limit: Annotated[int, Meta(ge=1, le=200)] = 50
    cursor: _Cursor | None = None


_QUERY = typed_as(
    _Query,
    {
        "cause": "A group's cause, or its first word.",
        **dict.fromkeys(("lane", "channel", "provider", "caller", "topic"), ""),
        "message": "A message's id.",
        "since": "Died then or later, in RFC 3339.",
        "until": "Died before then.",
        "state": "`waiting` if left out; or `replayed`, `expired`, `got_through`, `discarded`.",
        "limit": "1 to 200; 50 if left out.",
        "cursor": "`next` of the page before.",
    },
)


class DeadLetterRoutes(RouteGroup):
    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._dead_letters = DeadLetterStore(self.database)
        self._history = HistoryStore(self.database)

    def endpoints(self) -> list[Endpoint]:
        path = "/v1/dead-letters"
        job = f"{path}/jobs/{{id}}"
        return [
            Endpoint("GET", path, self.list_letters, "send", 200, None, LetterPage, query=_QUERY),
            Endpoint(
                "POST", f"{path}/replay", self.replay_letters, "admin", 202, ReplayRequest, JobView
            ),
            Endpoint(
                "POST",
                f"{path}/discard",
                self.discard_letters,
                "admin",
                202,
                DiscardRequest,
                JobView,
            ),
            Endpoint("GET", f"{path}/jobs", self.list_jobs, "admin", 200, returns=JobList),
            Endpoint("GET", job, self.get_job, "admin", 200, returns=JobReport),
            Endpoint("POST", f"{job}/cancel", self.cancel_job, "admin", 200, returns=JobView),
        ]

    async def list_letters(self, call: Call) -> LetterPage:
        """List dead letters, newest first, with their counts by cause.

        Any key but an admin's sees only the requests that were refused from its caller's own topic.
        """
        query, store = query_of(call, _Query), self._dead_letters
        selection, after = query.selection(), _position(query.cursor) if query.cursor else None
        if not call.key.is_admin:
            selection = replace(selection, topic=self.topics.requests(call.key.name))
        found = await store.page(selection, query.state, after, query.limit + 1, newest_first=True)
        letters = found[: query.limit]
        originals = await store.originals([letter for letter in letters if letter.caller])
        groups = [] if after else await store.groups(selection, query.state, time.time())
        return LetterPage(
            groups=list(map(cause_view, groups)),
            items=[letter_view(letter, originals.get(letter.id)) for letter in letters],
            next=_cursor(letters[-1]) if len(found) > query.limit else None,
        )

    async def replay_letters(self, call: Call) -> JobView:
        """Replay the selected dead letters, except those that have expired or been sent since.

        A long job continues in the background.
        """
        return await self._start(call, "replay", call.body.rate)

    async def discard_letters(self, call: Call) -> JobView:
        """Discard the selected dead letters for good. A long job continues in the background."""
        return await self._start(call, "discard", HIGHEST_RATE)

    async def list_jobs(self, _: Call) -> JobList:
        """List up to 100 replay and discard jobs: the running ones first, then the newest."""
        return JobList(list(map(job_view, await self._dead_letters.jobs.latest())))

    async def get_job(self, call: Call) -> JobReport:
        """Get the progress of a replay or discard job, and what became of what it replayed."""
        job = await self._find(call.request.path_params["id"])
        has_replayed = job.fates.get("replayed") and not job.dry_run
        replayed = await self._dead_letters.replayed_by(job, MOST_FOLLOWED) if has_replayed else []
        history = await self._history.read_many([each.message_id or "" for each in replayed])
        return JobReport(**asdict(job_view(job)), outcomes=replay_outcomes(replayed, history))

    async def cancel_job(self, call: Call) -> JobView:
        """Cancel a job. The dead letters that it has not reached stay waiting."""
        job_id = call.request.path_params["id"]
        await self._dead_letters.jobs.cancel(job_id, time.time())
        job = await self._find(job_id)
        if job.state != "cancelled":
            raise Problem(409, "already_ended", "The job is already done.")
        return job_view(job)

    async def _start(self, call: Call, action: Action, rate: float) -> JobView:
        given: DiscardRequest = call.body
        now, selection = time.time(), given.selection()
        # What dies again in this very replay is not taken a second time.
        until = now if selection.until is None else min(max(selection.until, 0), now)
        since = selection.since and min(max(selection.since, 0), now)
        selection = replace(selection, since=since, until=until)
        total = await self._dead_letters.count(selection)
        job = DeadLetterJob(
            secrets.token_hex(6), action, selection, given.dry_run, rate, call.key.name, now, total
        )
        if not total:
            job = replace(job, state="done", ended_at=now)
        await self._dead_letters.jobs.add(job)
        is_short = given.dry_run or total / rate < _WAIT_FOR_A_JOB
        while is_short and job.state == "running" and time.time() < now + _WAIT_FOR_A_JOB:
            await asyncio.sleep(_POLL_INTERVAL)
            job = await self._find(job.id)
        return job_view(job)

    async def _find(self, job_id: str) -> DeadLetterJob:
        if job := await self._dead_letters.jobs.get(job_id):
            return job
        raise Problem(404, "not_found", "There is no such job.", "id")


def _cursor(letter: DeadLetter) -> str:
    return f"{letter.died_at!r}_{letter.id.to_bytes(8, signed=True).hex()}"


def _position(cursor: str) -> Position:
    died_at, letter_id = cursor.split("_")
    return float(died_at), int.from_bytes(bytes.fromhex(letter_id), signed=True)
