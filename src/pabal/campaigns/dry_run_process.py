"""Runs a dry run in a child process, so that it takes no time or memory from live traffic.

The child reads a `DryRunJob` from standard input and writes its results to standard output. If the
parent dies, the child exits at its next write. Anything else that it prints is dropped, since that
could quote a row.
"""

import asyncio
import logging
import os
import pickle
import resource
import subprocess
import sys
import traceback
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from typing import IO, NamedTuple

from pabal.campaigns.previews import CheckedChunk
from pabal.campaigns.views import CampaignRequest
from pabal.delivery.intake.validation import Templates, Validator
from pabal.delivery.routing.slots import open_vendors
from pabal.domain.messages import UNRESTRICTED, Reach
from pabal.infra.spreadsheets.table import BadFile
from pabal.settings import Settings

logger = logging.getLogger(__name__)

MAX_MEMORY = 512 << 20

_CHUNKS_AT_FULL_PRIORITY = 20
"""A short list is checked at once, even on a busy machine."""
_COMMAND = [sys.executable, "-P", "-c", f"from {__name__} import main; main()"]


class _Crash(NamedTuple):
    """An unexpected error in the child. Its message is left out, since it could quote a row."""

    cause: str
    frames: list[str]


_Result = CheckedChunk | BadFile | _Crash | None
"""None follows the last chunk."""


class DryRunJob(NamedTuple):
    """Everything that the child process needs to validate a file's rows."""

    settings: Settings
    request: CampaignRequest
    templates: Templates
    reach: Reach = UNRESTRICTED


class DryRunProcess:
    """The parent's handle for reading the results of a running dry run."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self._process = process

    async def next(self) -> CheckedChunk | None:
        """Return the next chunk and the report so far, or None at the end. Raises `BadFile`."""
        assert self._process.stdout
        try:
            result: _Result = await asyncio.to_thread(pickle.load, self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            result = _Crash(f"exit status {await asyncio.to_thread(self._process.wait)}", [])
        if isinstance(result, _Crash):
            logger.error("the check of a campaign's file crashed", extra=result._asdict())
            raise BadFile("the check ended early; the server's log has the cause")
        if isinstance(result, BadFile):
            raise result
        return result


@asynccontextmanager
async def start_dry_run(file: IO[bytes], job: DryRunJob) -> AsyncIterator[DryRunProcess]:
    """Start a child process that checks the file, and kill it when the block exits."""
    # Not asyncio's, which under uvloop forks the whole serving process on the event loop.
    process = await asyncio.to_thread(_spawn, file.fileno(), job)
    try:
        yield DryRunProcess(process)
    finally:
        process.kill()
        await asyncio.to_thread(process.__exit__, None, None, None)


def _spawn(descriptor: int, job: DryRunJob) -> "subprocess.Popen[bytes]":
    pipe = subprocess.PIPE
    # A group of its own keeps Ctrl-C from it. A session would undo its low priority on Linux.
    process = subprocess.Popen(
        _COMMAND,
        stdin=pipe,
        stdout=pipe,
        stderr=subprocess.DEVNULL,
        pass_fds=[descriptor],
        process_group=0,
    )
    assert process.stdin
    with suppress(BrokenPipeError), process.stdin:
        pickle.dump((descriptor, job), process.stdin)
    return process


def main() -> None:
    """Run the dry run, under a memory limit. This is the child process's entry point."""
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    descriptor, job = pickle.load(sys.stdin.buffer)
    with suppress(BrokenPipeError), os.fdopen(os.dup(1), "wb") as results:
        os.dup2(2, 1)  # A plug-in's print must not get among the results.
        try:
            asyncio.run(_report(descriptor, job, results))
        except Exception as error:
            frames = [f"{f.filename}:{f.lineno}" for f in traceback.extract_tb(error.__traceback__)]
            pickle.dump(_Crash(type(error).__name__, frames), results)


async def _report(descriptor: int, job: DryRunJob, results: IO[bytes]) -> None:
    async with open_vendors(job.settings) as vendors:
        for done, result in enumerate(_results(descriptor, job, Validator(job.settings, vendors))):
            pickle.dump(result, results)
            results.flush()
            if done == _CHUNKS_AT_FULL_PRIORITY:
                os.nice(10)


def _results(descriptor: int, job: DryRunJob, validator: Validator) -> Iterator[_Result]:
    from pabal.campaigns.dry_run import check_file

    try:
        with os.fdopen(descriptor, "rb", buffering=0) as file:
            yield from check_file(
                file, job.request, job.templates, validator, job.settings, job.reach
            )
        yield None
    except BadFile as fault:
        yield fault
    except MemoryError:
        yield BadFile(f"the file needs over {MAX_MEMORY >> 20} MiB of memory; save it as CSV")
