"""Receives a campaign's file, runs its dry run, and stores its rows. The file is not kept."""

import asyncio
import logging
import secrets
import tempfile
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import ExitStack, suppress
from hashlib import sha256
from typing import IO, Any

from pabal.campaigns.chunks import Chunk
from pabal.campaigns.control import CampaignConflict
from pabal.campaigns.dry_run_process import DryRunJob, DryRunProcess, start_dry_run
from pabal.campaigns.file_forecast import FileForecast
from pabal.campaigns.guards import validation_digest
from pabal.campaigns.rules import Campaign
from pabal.campaigns.store import CampaignStore
from pabal.infra.spreadsheets.table import MAX_FILE_BYTES, BadFile
from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.sql.columns import as_json
from pabal.infra.sql.database import Database
from pabal.infra.state.interface import StateUnavailable
from pabal.infra.tasks import cancel_and_wait
from pabal.settings.table import DAY

logger = logging.getLogger(__name__)

KEEP_UNSTARTED = DAY
MAX_AT_ONCE = 4
_LEASE = 20
_LONGEST_SILENCE = 60
_LONGEST_UPLOAD = 900
_LONGEST_CHECK = 3600


class TooManyUploads(Exception):
    """Raised when this process is already checking its limit of uploaded files."""


class FileTooLarge(Exception):
    """The uploaded file is over `MAX_FILE_BYTES`."""


class Uploads:
    """Runs this process's uploads and their dry runs, at most `MAX_AT_ONCE` at a time."""

    def __init__(self, database: Database) -> None:
        self._campaigns = CampaignStore(database)
        self._under_way = 0
        self._checks: set[asyncio.Task[None]] = set()

    async def receive(
        self,
        campaign: Campaign,
        pieces: AsyncIterator[bytes],
        job: DryRunJob,
        forecast: FileForecast,
    ) -> asyncio.Task[None] | None:
        """Read a file, start its dry run, and return the task, which outlives the request.

        Returns None if the campaign has already started with this same file. If this process dies,
        the campaign shows as `invalid` once the dry run's lease has run out.
        """
        if self._under_way >= MAX_AT_ONCE:
            raise TooManyUploads
        with ExitStack() as held:
            self._under_way += 1
            held.callback(self._release_slot)
            file = held.enter_context(tempfile.TemporaryFile())
            digest, worker, now = await _spool(pieces, file), secrets.token_hex(8), time.time()
            if not await self._campaigns.begin_check(
                campaign.id,
                file=digest,
                checked_with=validation_digest(job.settings),
                report=None,
                problem=None,
                worker=worker,
                lease_until=now + _LEASE,
                keep_until=now + KEEP_UNSTARTED,
            ):
                if campaign.started_ms and campaign.file == digest:
                    return None
                raise CampaignConflict(
                    "already_started", "The campaign has started or been cancelled."
                )
            check = asyncio.create_task(self._check(campaign.id, worker, file, job, forecast))
            release = held.pop_all().close
        self._checks.add(check)
        check.add_done_callback(self._checks.discard)
        check.add_done_callback(lambda _: release())
        return check

    async def close(self) -> None:
        await cancel_and_wait(self._checks)

    def _release_slot(self) -> None:
        self._under_way -= 1

    async def _check(
        self, campaign_id: str, worker: str, file: IO[bytes], job: DryRunJob, forecast: FileForecast
    ) -> None:
        """Run the dry run and store its chunks, then mark the campaign `ready` or `invalid`."""

        def save_progress(
            chunk: Chunk | None = None, **values: object
        ) -> Coroutine[Any, Any, bool]:
            until = time.time() + _LEASE
            return self._campaigns.continue_check(
                campaign_id, worker, chunk, lease_until=until, **values
            )

        async def store_all(child: DryRunProcess) -> None:
            while True:
                coming = asyncio.create_task(child.next())
                try:
                    while not (await asyncio.wait([coming], timeout=_LEASE / 4))[0]:
                        if not await save_progress():
                            return
                finally:
                    coming.cancel()
                if (checked := coming.result()) is None:
                    await save_progress(stage="ready")
                    return
                report = await forecast.report(checked)
                if not await save_progress(checked.chunk, report=as_json(report)):
                    return

        time_limit = asyncio.timeout(_LONGEST_CHECK)
        try:
            async with time_limit, start_dry_run(file, job) as child:
                await store_all(child)
            return
        except BadFile as fault:
            problem = str(fault)
        except (StoreUnavailable, StateUnavailable, OSError) as error:
            logger.warning("a campaign's file was not checked", extra={"cause": repr(error)})
            if time_limit.expired():  # A `TimeoutError` is an `OSError` too.
                problem = "the check took over an hour; split the file"
            else:
                problem = "the server could not finish the check; upload the file again"
        with suppress(StoreUnavailable):  # The lease will run out, to the same effect.
            await save_progress(stage="invalid", problem=problem, report=None)


async def _spool(pieces: AsyncIterator[bytes], file: IO[bytes]) -> str:
    """Write an upload to `file` and return its digest. Raises `TimeoutError` if it is too slow."""
    digest, size = sha256(), 0

    def keep(piece: bytes) -> None:
        digest.update(piece)
        file.write(piece)
        file.flush()

    async with asyncio.timeout(_LONGEST_UPLOAD):
        while piece := await asyncio.wait_for(anext(pieces, b""), _LONGEST_SILENCE):
            if (size := size + len(piece)) > MAX_FILE_BYTES:
                raise FileTooLarge
            await asyncio.to_thread(keep, piece)
    return digest.hexdigest()
