"""Stores the jobs that replay or discard dead letters, so that any process can continue one."""

from collections.abc import Callable, Mapping

from msgspec.json import Decoder
from msgspec.structs import replace
from sqlalchemy import Column, Connection, Double, Index, Table, Text, Update, func, select

from pabal.dead_letters.rules import DeadLetterJob, DeadLetterState
from pabal.infra.sql.columns import AnyText, as_json
from pabal.infra.sql.database import Database, Workload
from pabal.infra.sql.metadata import metadata

letter_jobs = Table(
    "letter_jobs",
    metadata,
    Column("id", AnyText, primary_key=True),
    Column("record", Text, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("due_at", Double),  # When its next step may begin. None once it has ended.
    Column("leased_until", Double),
    Column("keep_until", Double),
    Index("letter_jobs_by_turn", "due_at"),
)

LEASE = 10
_FAILED_JOB_DELAY = 60
_KEEP_ENDED_FOR = 30 * 86_400
_LISTED = 100
_NEXT_DUE = select(func.min(letter_jobs.c.due_at))
_decode = Decoder(DeadLetterJob).decode

SetStates = Callable[[Connection, Mapping[int, DeadLetterState], str], None]


class DeadLetterJobStore:
    def __init__(self, database: Database, set_states: SetStates) -> None:
        self._database = database
        self._set_states = set_states

    async def add(self, job: DeadLetterJob) -> None:
        row = {"id": job.id, "started_at": job.started_at, **_row(job, due_at=0)}
        await self._database.change(letter_jobs.insert().values(row))

    async def get(self, job_id: str) -> DeadLetterJob | None:
        query = select(letter_jobs.c.record).where(letter_jobs.c.id == job_id)
        record = await self._database.run(Workload.FOLLOW_UP_READS, lambda c: c.scalar(query))
        return None if record is None else _decode(record)

    async def latest(self) -> list[DeadLetterJob]:
        """Return up to 100 jobs: the running ones first, then the newest."""
        order = letter_jobs.c.due_at.is_(None), letter_jobs.c.started_at.desc()
        query = select(letter_jobs.c.record).order_by(*order).limit(_LISTED)
        rows = await self._database.run(Workload.HISTORY_READS, lambda c: c.scalars(query).all())
        return list(map(_decode, rows))

    async def next_due(self) -> float | None:
        """Return when the next batch of any job is due, or None if no job is running."""
        due = await self._database.run(Workload.FOLLOW_UP_READS, lambda c: c.scalar(_NEXT_DUE))
        return None if due is None else float(due)

    async def claim(self, now: float) -> DeadLetterJob | None:
        """Lease the job that is due. No job is given again until `advance`, or `LEASE` seconds.

        A job whose last batch never finished is postponed if another is running, so that it cannot
        block the rest.
        """
        jobs = letter_jobs.c
        query = select(jobs.id, jobs.due_at, jobs.leased_until, jobs.record).order_by(jobs.id)
        query = query.where(jobs.due_at.is_not(None) | (jobs.leased_until > now)).with_for_update()

        def claim_one(connection: Connection) -> DeadLetterJob | None:
            rows = connection.execute(query).all()
            if any(row.leased_until and row.leased_until > now for row in rows):
                return None
            failed = [row.id for row in rows if row.leased_until]
            if failed and len(rows) > 1:
                aside = letter_jobs.update().where(jobs.id.in_(failed))
                connection.execute(aside.values(due_at=now + _FAILED_JOB_DELAY, leased_until=None))
                rows = [row for row in rows if row.id not in failed]
            due = [(at, record) for _, at, _, record in rows if at is not None and at <= now]
            if not due:
                return None
            job = _decode(min(due)[1])
            lease = letter_jobs.update().where(jobs.id == job.id).values(leased_until=now + LEASE)
            connection.execute(lease)
            return job

        return await self._database.run(Workload.FOLLOW_UP_WRITES, claim_one)

    async def advance(
        self,
        before: DeadLetterJob,
        after: DeadLetterJob,
        states: Mapping[int, DeadLetterState],
        due_at: float,
    ) -> None:
        """Store a job's progress with its dead letters' new states, unless another process has."""

        def store(connection: Connection) -> None:
            stored = _locked(connection, before.id)
            if stored is None or stored.after != before.after or stored.state == "done":
                return
            self._set_states(connection, states, before.id)
            cancelled = replace(stored, after=after.after, fates=after.fates)
            job = after if stored.state == "running" else cancelled
            connection.execute(_update(job, due_at).values(leased_until=None))

        await self._database.run(Workload.FOLLOW_UP_WRITES, store)

    async def cancel(self, job_id: str, now: float) -> None:
        """Cancel a running job. A batch that has already begun still finishes."""

        def end(connection: Connection) -> None:
            job = _locked(connection, job_id)
            if job and job.state == "running":
                connection.execute(_update(replace(job, state="cancelled", ended_at=now), now))

        await self._database.run(Workload.CHANGES, end)


def _locked(connection: Connection, job_id: str) -> DeadLetterJob | None:
    query = select(letter_jobs.c.record).where(letter_jobs.c.id == job_id).with_for_update()
    record = connection.scalar(query)
    return None if record is None else _decode(record)


def _update(job: DeadLetterJob, due_at: float) -> Update:
    return letter_jobs.update().where(letter_jobs.c.id == job.id).values(_row(job, due_at))


def _row(job: DeadLetterJob, due_at: float) -> dict[str, object]:
    if job.ended_at is None:
        return {"record": as_json(job), "due_at": due_at}
    return {"record": as_json(job), "due_at": None, "keep_until": job.ended_at + _KEEP_ENDED_FOR}
