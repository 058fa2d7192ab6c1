"""Stores campaigns, and their checked rows in chunks."""

from collections.abc import Collection
from typing import Any

from msgspec.structs import asdict
from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Connection,
    Double,
    Executable,
    Index,
    LargeBinary,
    Table,
    Text,
    Update,
    UpdateBase,
    or_,
    select,
    text,
    tuple_,
)
from sqlalchemy.exc import IntegrityError

from pabal.campaigns.chunks import Chunk, RowToSend
from pabal.campaigns.rules import AUDIENCE_FILE, UNSTARTED, Campaign, CampaignPlan
from pabal.history.erasure import ANY_APP, Recipient
from pabal.infra.sql.columns import AnyText, digest, recipient_digest
from pabal.infra.sql.database import Database, Workload
from pabal.infra.sql.metadata import metadata
from pabal.users.tables import erasures

_SENDING = text("stage = 'sending'")

campaigns = Table(
    "campaigns",
    metadata,
    Column("id", AnyText, primary_key=True),
    Column("caller", AnyText, nullable=False),
    Column("request", Text, nullable=False),
    Column("asked", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("stage", Text, nullable=False),
    Column("file", Text),
    Column("report", Text),
    Column("problem", AnyText),
    Column("started_ms", BigInteger),
    Column("first_serial", BigInteger),
    Column("ttl", BigInteger),
    Column("rate", Double),
    Column("last_row", BigInteger, nullable=False),
    Column("queued", BigInteger, nullable=False),
    Column("left_out", BigInteger, nullable=False),
    Column("due_at", Double, nullable=False),
    Column("worker", Text),
    Column("lease_until", Double, nullable=False),
    Column("ended_at", Double),
    Column("keep_until", Double),
    Column("audience_cursor", BigInteger),
    Column("checked_with", Text),
    Index("campaigns_by_stage", "stage"),
    Index(
        "campaigns_running_once",
        *("caller", "asked", "file"),
        unique=True,
        sqlite_where=_SENDING,
        postgresql_where=_SENDING,
    ),
)
outlines, entries = (
    Table(
        name,
        metadata,
        Column("campaign", Text, primary_key=True),
        Column("last_row", BigInteger, primary_key=True, autoincrement=False),
        Column("packed", LargeBinary, nullable=False),
    )
    for name in ("campaign_outlines", "campaign_entries")
)

_CHUNKS_PER_DELETION = 200

_NEWEST_FIRST = select(campaigns).order_by(campaigns.c.created_at.desc(), campaigns.c.id.desc())
# Built once, since these are polled and building a statement costs more than running it.
_ALL_SENDING = _NEWEST_FIRST.where(campaigns.c.stage == "sending")
_ALL_COUNTING = _NEWEST_FIRST.where(
    campaigns.c.stage == "checking", campaigns.c.file == AUDIENCE_FILE
)


class CampaignStore:
    """Reads and changes campaigns in the database.

    Changes are compare-and-set: each applies only if the campaign is still as the caller expects,
    and returns whether it did.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, campaign: Campaign) -> None:
        """Insert a campaign, unless one with its id exists."""
        insert = self._database.backend.upsert(campaigns).values(asdict(campaign))
        await self._database.change(insert.on_conflict_do_nothing())

    async def get(self, campaign_id: str) -> Campaign | None:
        return next(iter(await self._read(campaigns.c.id == campaign_id)), None)

    async def newest(
        self, caller: str | None, below: Campaign | None, limit: int
    ) -> list[Campaign]:
        """Return a caller's campaigns (all for None) older than `below`, newest first."""
        conditions = [] if caller is None else [campaigns.c.caller == caller]
        if below:
            order = tuple_(campaigns.c.created_at, campaigns.c.id)
            conditions.append(order < (below.created_at, below.id))
        return await self._read(*conditions, limit=limit)

    async def sending(self) -> list[Campaign]:
        return await self._fetch(_ALL_SENDING)

    async def started_with(self, file: str | None, ended_since: float) -> list[Campaign]:
        """Return the started campaigns with this file that had not ended before a time."""
        c = campaigns.c
        is_recent = or_(c.ended_at.is_(None), c.ended_at >= ended_since)
        return await self._read(c.file == file, c.started_ms.is_not(None), is_recent)

    async def counting(self) -> list[Campaign]:
        """Return the campaigns whose audience has yet to be counted."""
        return await self._fetch(_ALL_COUNTING)

    async def move_cursor(
        self, seen: Campaign, cursor: int | None, chunk: Chunk | None = None, **values: object
    ) -> bool:
        """Move on in an audience and store the users passed, unless someone else already has."""
        unmoved = _unchanged(seen).where(campaigns.c.audience_cursor == seen.audience_cursor)
        update = unmoved.values(audience_cursor=cursor, **values)
        return await self._update_then(update, *_insertions(seen.id, chunk))

    async def change(self, seen: Campaign, **values: object) -> bool:
        """Set these columns, if the campaign still has the stage and the file that were seen."""
        return await self._update_then(_unchanged(seen).values(values))

    async def start(self, seen: Campaign, **values: object) -> bool:
        """Move the campaign to `sending`, if it has not changed since it was seen.

        Also returns False if its caller is already sending the same request with the same file.
        """
        try_start = _unchanged(seen).values(stage="sending", **values)

        def run(connection: Connection) -> bool:
            try:
                with connection.begin_nested():
                    return connection.execute(try_start).rowcount > 0
            except IntegrityError:
                return False

        return await self._database.run(Workload.FOLLOW_UP_WRITES, run)

    async def begin_check(self, campaign_id: str, **values: object) -> bool:
        """Move an unstarted campaign to `checking`, and delete the rows of any earlier file."""
        unstarted = campaigns.c.id == campaign_id, campaigns.c.stage.in_(UNSTARTED)
        return await self._update_then(
            campaigns.update().where(*unstarted).values(stage="checking", **values),
            *(part.delete().where(part.c.campaign == campaign_id) for part in (outlines, entries)),
        )

    async def continue_check(
        self, campaign_id: str, worker: str, chunk: Chunk | None = None, **values: object
    ) -> bool:
        """Save a dry run's progress and its next chunk, unless another dry run has taken over."""
        ours = campaigns.c.id == campaign_id, campaigns.c.worker == worker
        return await self._update_then(
            campaigns.update().where(*ours, campaigns.c.stage == "checking").values(values),
            *_insertions(campaign_id, chunk),
        )

    async def lease(self, seen: Campaign, worker: str, now: float, until: float) -> bool:
        """Take the feeding lease, unless another worker has it or has moved the checkpoint."""
        free = or_(campaigns.c.worker == worker, campaigns.c.lease_until < now)
        claim = _unchanged(seen).where(free, campaigns.c.last_row == seen.last_row)
        return await self._update_then(claim.values(worker=worker, lease_until=until))

    async def checkpoint(self, seen: Campaign, last_row: int, **values: object) -> bool:
        """Record that rows up to `last_row` are in the log, and delete their stored recipients.

        It applies even if the campaign has ended, but not if someone else has moved the checkpoint.
        """
        unmoved = campaigns.c.id == seen.id, campaigns.c.last_row == seen.last_row
        return await self._update_then(
            campaigns.update().where(*unmoved).values(last_row=last_row, **values),
            entries.delete().where(entries.c.campaign == seen.id, entries.c.last_row <= last_row),
        )

    async def chunk_after(self, campaign_id: str, row: int) -> Chunk | None:
        """Return the first chunk that has rows after this row number."""
        same = (entries.c.campaign == outlines.c.campaign) & (
            entries.c.last_row == outlines.c.last_row
        )
        query = (
            select(outlines.c.last_row, outlines.c.packed, entries.c.packed)
            .outerjoin_from(outlines, entries, same)
            .where(outlines.c.campaign == campaign_id, outlines.c.last_row > row)
            .order_by(outlines.c.last_row)
            .limit(1)
        )
        found = await self._database.run(
            Workload.FOLLOW_UP_READS, lambda connection: connection.execute(query).first()
        )
        return Chunk(*found) if found else None

    async def erased_rows(self, plan: CampaignPlan, rows: Collection[RowToSend]) -> set[int]:
        """Return the row numbers whose recipient was erased after the campaign was made."""
        numbers: dict[Recipient, int] = {(each.kind, each.to): each.row for each in rows}
        if not numbers:
            return set()
        erased = await self.erased_since(plan.campaign.created_at, plan.request.app, numbers)
        return {numbers[recipient] for recipient in erased}

    async def erased_since(
        self, since: float, app: str, recipients: Collection[Recipient]
    ) -> set[Recipient]:
        """Return those of the recipients who were erased from this app at or after `since`."""
        wanted = {recipient_digest(*recipient): recipient for recipient in recipients}
        columns = list(erasures.c["recipient_digest", "app_digest", "at"])
        backend, apps = self._database.backend, (digest(app), ANY_APP)
        found = await self._database.run(
            Workload.FOLLOW_UP_READS,
            lambda connection: backend.select_among(connection, columns, columns[0], list(wanted)),
        )
        return {wanted[row[0]] for row in found if row[1] in apps and row[2] >= since}

    async def delete_unstarted(self, campaign_id: str) -> bool:
        """Delete a campaign unless it has started. The next `clear_rows` deletes its rows."""
        unstarted = campaigns.c.id == campaign_id, campaigns.c.stage.in_(UNSTARTED)
        return await self._update_then(campaigns.delete().where(*unstarted))

    async def clear_rows(self, ended_before: float) -> None:
        """Delete the rows of deleted or invalid campaigns, and recipients of long-ended ones."""
        wanted = select(campaigns.c.id).where(campaigns.c.stage != "invalid")
        recent = or_(campaigns.c.ended_at.is_(None), campaigns.c.ended_at >= ended_before)
        for part, owners in ((outlines, wanted), (entries, wanted.where(recent))):
            some = select(*part.primary_key).where(part.c.campaign.not_in(owners))
            delete = part.delete().where(
                tuple_(*part.primary_key).in_(some.limit(_CHUNKS_PER_DELETION))
            )
            while await self._database.change(delete) == _CHUNKS_PER_DELETION:
                pass

    async def _update_then(self, first: UpdateBase, *then: Executable) -> bool:
        """Run `first` and, if it changed a row, the other statements, all in one transaction."""

        def run(connection: Connection) -> bool:
            if changed := connection.execute(first).rowcount > 0:
                for statement in then:
                    connection.execute(statement)
            return changed

        return await self._database.run(Workload.FOLLOW_UP_WRITES, run)

    async def _read(
        self, *conditions: ColumnElement[Any], limit: int | None = None
    ) -> list[Campaign]:
        return await self._fetch(_NEWEST_FIRST.where(*conditions).limit(limit))

    async def _fetch(self, query: Executable) -> list[Campaign]:
        return await self._database.run(
            Workload.FOLLOW_UP_READS, lambda c: [Campaign(*row) for row in c.execute(query)]
        )


def _insertions(campaign_id: str, chunk: Chunk | None) -> list[Executable]:
    if chunk is None:
        return []
    parts = {outlines: chunk.outline, entries: chunk.entries}
    return [part.insert().values((campaign_id, chunk.last_row, it)) for part, it in parts.items()]


def _unchanged(seen: Campaign) -> Update:
    return campaigns.update().where(
        campaigns.c.id == seen.id, campaigns.c.stage == seen.stage, campaigns.c.file == seen.file
    )
