"""Async access to a SQLite file that syncs every commit, for the embedded log and state.

One thread owns the connection. Requests that arrive while it is busy all go into its next
transaction, so concurrent writers share one fsync (group commit).

SQLite gives up the GIL for each statement and each row, and a busy event loop is slow to give it
back. So an operation takes all its waiting requests at once, and should use few of either.
"""

import asyncio
import concurrent.futures
import logging
import math
import shutil
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import repeat
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeVar

logger = logging.getLogger(__name__)

DISK_TIMEOUT = 5.0
"""Seconds after which a disk that has not answered counts as unavailable."""

_SWEEP_INTERVAL = 1.0
_IDLE_WAL_BYTES = 16 << 20
_MIN_FREE_BYTES = 1 << 20
_FAILURE_COUNTS_FOR = 10.0
"""Seconds for which `ping` reports a failed write.

It cannot wait for a write to succeed, since a load balancer may have stopped sending any.
"""

T = TypeVar("T")
R = TypeVar("R")

Read = Callable[[sqlite3.Connection, T], R]

Write = Callable[[sqlite3.Connection, list[T]], Sequence[R] | None]
"""Applies requests in order, and returns a result for each or none. May run again on a rollback."""


class UnusableFile(OSError):
    """The file cannot be opened, or holds something that this release does not understand."""


class DiskUnavailable(Exception):
    """The disk is full, failing or stalled. A write may or may not have been made."""


class Closed(DiskUnavailable):
    """The database has been closed."""


class Format(NamedTuple):
    """A kind of file, and its schema. `tag` is four letters, stored as the application id."""

    name: str
    tag: bytes
    version: int
    schema: str


class _Job(NamedTuple):
    writes: bool
    operation: Callable[[sqlite3.Connection, Any], Any]
    request: Any
    future: asyncio.Future[Any] | concurrent.futures.Future[Any]


_Outcome = tuple[_Job, Any]  # a result, or an exception


class SqliteFile:
    """Runs reads and writes on a SQLite file's own thread.

    The constructor opens or creates the file, or raises `UnusableFile`.

    `sweep` runs every second in a transaction. It deletes some of what is out of date, and
    returns whether there may be more.
    """

    def __init__(
        self, path: Path, file_format: Format, sweep: Callable[[sqlite3.Connection], bool]
    ) -> None:
        self._path = path.absolute()
        self._connection = _open(self._path, file_format)
        self._sweep = sweep
        self._sweep_failing = False
        self._last_failure = -math.inf, ""
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._after_commit: list[Callable[[], None]] = []
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="pabal-sqlite", daemon=True)
        self._thread.start()

    async def read(self, operation: Read[T, R], request: T) -> R:
        """Run a read, which sees every write that has returned. Raises `DiskUnavailable`."""
        result: R = await self._request(False, operation, request)
        return result

    async def write(self, operation: Write[T, R], request: T) -> R:
        """Run a write atomically, and return once it is on disk. Raises `DiskUnavailable`.

        Requests to one operation are applied in the order of the calls. A cancelled write is made
        whole or not at all.
        """
        result: R = await self._request(True, operation, request)
        return result

    async def write_without_timeout(self, operation: Write[T, R], request: T) -> R:
        """Like `write`, but waits for a slow disk, so that a write that raises was not made."""
        future: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._submit(_Job(True, operation, request, future))
        return await future

    async def ping(self) -> None:
        """Check the disk. Raises `DiskUnavailable` if it is full, stalled or just failed a write.

        It makes no test write, because a small one can fit where real ones do not.
        """
        await self.read(self._check_disk, None)

    def start_write(self, operation: Write[T, R], request: T) -> concurrent.futures.Future[R]:
        """Queue a write from any thread, and return a future for its result."""
        future: concurrent.futures.Future[R] = concurrent.futures.Future()
        self._submit(_Job(True, operation, request, future))
        return future

    def after_commit(self, callback: Callable[[], None]) -> None:
        """From inside a write, register a callback to run if and when it is committed."""
        self._after_commit.append(callback)

    def connect_reader(self) -> sqlite3.Connection:
        """Open a read-only connection, which never waits for a write. The caller closes it."""
        return sqlite3.connect(f"{self._path.as_uri()}?mode=ro", uri=True)

    async def close(self) -> bool:
        """Finish queued requests and close. Returns False if a stalled disk keeps it open."""
        self._closed = True
        self._jobs.put(None)
        await asyncio.to_thread(self._thread.join, DISK_TIMEOUT)
        return not self._thread.is_alive()

    async def _request(self, writes: bool, operation: Callable[..., Any], request: object) -> Any:
        future = asyncio.get_running_loop().create_future()
        self._submit(_Job(writes, operation, request, future))
        try:
            async with asyncio.timeout(DISK_TIMEOUT):
                return await future
        except TimeoutError:
            raise DiskUnavailable(f"{self._path}: no answer in {DISK_TIMEOUT:g} s") from None

    def _submit(self, job: _Job) -> None:
        if self._closed:
            raise Closed(f"{self._path} is closed")
        self._jobs.put(job)

    def _serve(self) -> None:
        next_sweep = time.monotonic()
        waiting: list[_Job | None] = []
        while None not in waiting:
            waiting = _drain(self._jobs, timeout=max(0, next_sweep - time.monotonic()))
            jobs = [job for job in waiting if job and not job.future.cancelled()]
            _answer([self._run_read(job) for job in jobs if not job.writes])
            _answer(self._run_writes([job for job in jobs if job.writes]))
            if time.monotonic() >= next_sweep and not self._run_sweep():
                next_sweep = time.monotonic() + _SWEEP_INTERVAL
        self._connection.close()

    def _check_disk(self, _connection: sqlite3.Connection, _request: None) -> None:
        failed_at, cause = self._last_failure
        if time.monotonic() < failed_at + _FAILURE_COUNTS_FOR:
            raise DiskUnavailable(cause)
        try:
            total, _, free = shutil.disk_usage(self._path.parent)
        except OSError as error:
            raise DiskUnavailable(f"{self._path}: {error.strerror}") from None
        if total and free < _MIN_FREE_BYTES:  # Some file systems give no figures.
            raise DiskUnavailable(f"{self._path}: the disk is full")

    def _run_read(self, job: _Job) -> _Outcome:
        try:
            return job, job.operation(self._connection, job.request)
        except Exception as error:
            return job, self._translate(error)

    def _run_writes(self, jobs: list[_Job]) -> list[_Outcome]:
        if not jobs:
            return []
        try:
            return self._in_transaction(lambda connection: _apply(connection, jobs))
        except Exception as error:
            if len(jobs) == 1 or isinstance(error, sqlite3.OperationalError):
                return [(job, self._translate(error)) for job in jobs]
        # One of the requests is at fault, and must not take the others with it.
        return [outcome for job in jobs for outcome in self._run_writes([job])]

    def _run_sweep(self) -> bool:
        try:
            more = self._in_transaction(self._sweep)
        except sqlite3.Error as error:
            if not self._sweep_failing:
                fields = {"path": str(self._path), "cause": str(error)}
                logger.warning("Old rows could not be deleted", extra=fields)
            self._sweep_failing = True
            return False
        self._sweep_failing = False
        return more

    def _in_transaction(self, work: Callable[[sqlite3.Connection], R]) -> R:
        self._after_commit.clear()
        with self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            result = work(self._connection)
        for callback in self._after_commit:
            callback()
        return result

    def _translate(self, error: Exception) -> Exception:
        if type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError):
            self._last_failure = time.monotonic(), f"{self._path}: {error}"
            return DiskUnavailable(self._last_failure[1])
        return error


def _drain(queue: SimpleQueue[T], timeout: float) -> list[T]:
    try:
        first = queue.get(timeout=timeout)
    except Empty:
        return []
    return [first, *(queue.get() for _ in range(queue.qsize()))]


def _apply(connection: sqlite3.Connection, jobs: list[_Job]) -> list[_Outcome]:
    by_operation = defaultdict(list)
    for job in jobs:
        by_operation[job.operation].append(job)
    outcomes: list[_Outcome] = []
    for operation, alike in by_operation.items():
        results = operation(connection, [job.request for job in alike])
        outcomes += zip(alike, results or repeat(None), strict=False)
    return outcomes


def _answer(outcomes: list[_Outcome]) -> None:
    """Resolve each future on the thread that owns it, waking each event loop only once."""
    by_loop = defaultdict(list)
    for outcome in outcomes:
        future = outcome[0].future
        by_loop[future.get_loop() if isinstance(future, asyncio.Future) else None].append(outcome)
    _settle(by_loop.pop(None, []))
    for loop, awaited in by_loop.items():
        if loop and not loop.is_closed():
            loop.call_soon_threadsafe(_settle, awaited)


def _settle(outcomes: list[_Outcome]) -> None:
    for job, result in outcomes:
        if job.future.cancelled():
            continue
        if isinstance(result, Exception):
            job.future.set_exception(result)
        else:
            job.future.set_result(result)


def create_private(path: Path) -> None:
    """Create the file and its folder if they are missing, accessible to their owner only."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists():
            path.touch(mode=0o600)
    except OSError as error:
        raise UnusableFile(f"{path} cannot be created: {error.strerror}") from error


def _open(path: Path, file_format: Format) -> sqlite3.Connection:
    create_private(path)  # SQLite gives its side files the same mode.
    connection = None
    try:
        connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        _ensure_format(connection, file_format)
        connection.executescript(f"""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = FULL;
            PRAGMA fullfsync = ON;  -- on macOS a plain fsync stops at the drive's cache
            PRAGMA journal_size_limit = {_IDLE_WAL_BYTES};
            PRAGMA temp_store = MEMORY;
        """)
    except (sqlite3.Error, UnusableFile) as error:
        if connection:
            connection.close()
        raise UnusableFile(f"{path} cannot be opened as {file_format.name}: {error}") from None
    return connection


def _ensure_format(connection: sqlite3.Connection, expected: Format) -> None:
    expected_tag = int.from_bytes(expected.tag)
    tag, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (tag or tables):
        connection.executescript(f"""
            BEGIN IMMEDIATE;
            PRAGMA application_id = {expected_tag};
            PRAGMA user_version = {expected.version};
            {expected.schema};
            COMMIT;
        """)
    elif tag != expected_tag:
        raise UnusableFile("it holds something else")
    elif version != expected.version:
        raise UnusableFile(f"its format is {version}, and this release reads {expected.version}")
