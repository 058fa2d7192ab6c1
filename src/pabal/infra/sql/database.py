"""Runs SQL transactions on threads, under a time limit. Any failure is `StoreUnavailable`."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from enum import Enum, auto
from typing import Any, TypeVar

from sqlalchemy import Column, Connection, UpdateBase, create_engine, literal, select
from sqlalchemy.exc import DataError, DBAPIError
from sqlalchemy.pool import QueuePool

from pabal.infra.sql.backend import SqlBackend, StoredRow, StoreUnavailable

T = TypeVar("T")

TIME_LIMIT = 5.0
"""Seconds for one call, the wait for a thread included."""

_THREADS_PER_WORKLOAD = 2


class Workload(Enum):
    """The kind of a database call, which picks the threads that run it.

    Each kind has threads of its own, so a slow export cannot delay the look-up for a login code.
    The kind also says whether the transaction may write. On SQLite all writes share one thread.
    """

    HISTORY_WRITES = auto()
    """Writes of history and dead letters: large batches that no caller waits for."""
    HISTORY_READS = auto()
    """Small reads for the API, such as a timeline, a search or a page of dead letters."""
    SLOW_READS = auto()
    """Counts and exports, which may read many rows."""
    RECIPIENT_LOOKUPS = auto()
    """Reads of devices, profiles and consent that a message or an API call is waiting for."""
    SETTINGS_READS = auto()
    """Reads of what operators set, such as keys, templates and holds, and health checks."""
    FOLLOW_UP_READS = auto()
    """Reads for work that is not urgent, such as schedules, campaigns and advertisements."""
    FOLLOW_UP_WRITES = auto()
    """Writes by background work, such as receipts, schedules, callbacks and replays."""
    FALLBACKS = auto()
    """Fallback plans and realtime's recipient limits, for which a login code may be waiting."""
    CHANGES = auto()
    """Small writes, mostly for an API call, such as registering a device."""


_WRITING = (
    Workload.HISTORY_WRITES,
    Workload.FOLLOW_UP_WRITES,
    Workload.FALLBACKS,
    Workload.CHANGES,
)
_BY_KEY = Workload.RECIPIENT_LOOKUPS, Workload.FOLLOW_UP_READS


class _Call:
    """One database call, shared by its caller, who may cancel it, and the thread that runs it."""

    def __init__(self, writes: bool, time_limit: float, by_key: bool) -> None:
        self.writes = writes
        self.by_key = by_key
        self.time_limit = time_limit
        self.has_begun = False
        self._lock = threading.Lock()
        self.abandoned = False
        self._interrupt: Callable[[], None] | None = None

    def abandon(self) -> None:
        with self._lock:
            self.abandoned = True
            if self._interrupt:
                self._interrupt()

    @contextmanager
    def interruptible_by(self, interrupt: Callable[[], None]) -> Iterator[None]:
        with self._lock:
            if self.abandoned:
                raise StoreUnavailable("the caller gave up")
            self._interrupt = interrupt
        try:
            yield
        finally:
            with self._lock:
                self._interrupt = None


class Database:
    """The SQL database. It connects when first used, and again by itself after an outage.

    No call blocks the event loop. A call that fails or takes more than a few seconds raises
    `StoreUnavailable`. A change that raised it, or was cancelled, may still have been made.
    """

    def __init__(self, backend: SqlBackend) -> None:
        self.backend = backend
        self._closed = False
        self._threads = {
            workload: ThreadPoolExecutor(_THREADS_PER_WORKLOAD, f"store-{workload.name.lower()}")
            for workload in Workload
        }
        if backend.has_one_writer:
            # A queue is fair. Threads that poll for the database's lock can starve.
            self._threads |= dict.fromkeys(_WRITING, ThreadPoolExecutor(1, "store-writes"))
        self._engine = create_engine(
            backend.driver_url,
            creator=backend.connect,
            poolclass=QueuePool,
            pool_size=len(Workload) * _THREADS_PER_WORKLOAD,
            pool_reset_on_return=None,
            hide_parameters=True,
        )

    async def run(
        self,
        workload: Workload,
        work: Callable[[Connection], T],
        time_limit: float = TIME_LIMIT,
        *,
        by_key: bool = False,
    ) -> T:
        """Run `work` once, in one transaction, on a thread. Cancelling the call interrupts it.

        `by_key` says that it finds its rows by their keys, as look-ups and follow-up reads do.
        """
        if self._closed:
            raise StoreUnavailable("the store is closed")
        call = _Call(workload in _WRITING, time_limit, by_key or workload in _BY_KEY)
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(time_limit):
                return await loop.run_in_executor(self._threads[workload], self._run, call, work)
        except TimeoutError:
            fault = f"the database gave no answer in {time_limit:.0f} s"
            raise StoreUnavailable(fault) from _connection_error(call)
        finally:
            call.abandon()

    async def change(self, statement: UpdateBase) -> int:
        """Runs one small INSERT, UPDATE or DELETE, and counts the rows that it changed."""
        return await self.run(
            Workload.CHANGES, lambda connection: connection.execute(statement).rowcount
        )

    async def look_up(
        self,
        key: Column[int],
        values: list[int],
        columns: Sequence[Column[Any]],
        workload: Workload = Workload.RECIPIENT_LOOKUPS,
    ) -> Sequence[StoredRow]:
        """Return the rows whose `key` is among `values`."""
        if not values:
            return []
        return await self.run(
            workload,
            lambda connection: self.backend.select_among(connection, columns, key, values),
        )

    async def ping(self) -> None:
        """Return if the database answers, and otherwise raise `StoreUnavailable`."""
        query = select(literal(1))
        await self.run(Workload.SETTINGS_READS, lambda connection: connection.scalar(query))

    async def close(self) -> None:
        """Wait for the calls under way. Later calls raise `StoreUnavailable`."""
        self._closed = True
        for threads in self._threads.values():
            await asyncio.to_thread(threads.shutdown)
        await asyncio.to_thread(self._engine.dispose)

    def _run(self, call: _Call, work: Callable[[Connection], T]) -> T:
        try:
            with self._transaction(call) as connection:
                call.has_begun = True
                return work(connection)
        except DBAPIError as error:
            fault = _describe(error)
        except OSError as error:
            fault = f"the database is out of reach: {error.strerror}"
        # Raised out here so that it has no link to the driver's error, which may quote rows.
        raise StoreUnavailable(fault) from _connection_error(call)

    @contextmanager
    def _transaction(self, call: _Call) -> Iterator[Connection]:
        with ExitStack() as stack:
            try:
                connection = stack.enter_context(self._attempt(call))
            except DBAPIError as error:
                if call.abandoned or not error.connection_invalidated:
                    raise
                # It died while idle. The pool has now dropped all that are as old.
                connection = stack.enter_context(self._attempt(call))
            yield connection

    @contextmanager
    def _attempt(self, call: _Call) -> Iterator[Connection]:
        with self._engine.connect() as connection:
            try:
                with (
                    self.backend.interrupter(connection.connection.dbapi_connection) as interrupt,
                    call.interruptible_by(interrupt),
                ):
                    self.backend.begin(
                        connection,
                        writes=call.writes,
                        time_limit=call.time_limit,
                        by_key=call.by_key,
                    )
                    yield connection
                    connection.commit()
            except BaseException:
                # Never reused: it may lead to a server that a failover has made read-only.
                connection.invalidate()
                raise


def _describe(error: DBAPIError) -> str:
    """Describe a driver's error without any stored data, so that the text is safe to log.

    Drivers quote values in a data error's text, and below the first line of other errors.
    """
    headline = "" if isinstance(error, DataError) else str(error.orig).partition("\n")[0]
    return f"the database failed: {headline or type(error.orig).__name__}"


def _connection_error(call: _Call) -> ConnectionError | None:
    """Return the cause that tells a consumer of batches that no record is to blame, if none is."""
    return None if call.has_begun else ConnectionError("no transaction could begin")
