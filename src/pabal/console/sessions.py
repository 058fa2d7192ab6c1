"""Who is signed in to the console.

A cookie names a key or a person, and is signed. The signature alone is never enough: a session
must be on record as open, and nowhere as closed. It is recorded in both the database and the
shared state, so that the console works during an outage of either.

The database decides. A sign-out succeeds only once it is written there. Each process keeps a copy
of those records, to use while the database is unavailable. The shared state adds the sign-ins and
sign-outs made during that outage, so without either no session is accepted.
"""

import asyncio
import hashlib
import hmac
import re
import secrets
import time
from collections.abc import Awaitable
from typing import NamedTuple, TypeVar

from pabal.console.people import People, Person
from pabal.console.store import SessionStore
from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.state.interface import SharedState, StateUnavailable
from pabal.infra.tasks import cancel_and_wait
from pabal.keys.auth import Keyring
from pabal.keys.store import ApiKey

T = TypeVar("T")

REFRESH_INTERVAL = 1.0

_COOKIE = re.compile(r"(([\w-]+)\.(\d{1,12})\.[\w-]+)\.([0-9a-f]{64})", re.ASCII)
_CLOSED, _OPEN = 1, 2  # Of two markers the lower wins, so a closed session stays closed.
_LONGEST_LOOK_UP = 0.5
"""How long to wait for one back end if the other has answered."""


class ConsoleSession(NamedTuple):
    """A signed-in browser: its cookie, and the key or person that it acts as."""

    who: ApiKey | Person
    cookie: str
    expires_at: int

    @property
    def csrf_token(self) -> str:
        return _signature(self.who, f"csrf {self.cookie}")

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.cookie.encode()).hexdigest()

    @property
    def bucket(self) -> str:
        """The name under which the shared state keeps this session's open or closed marker."""
        # Not 0.1.1's name: its markers still say open for a sign-out made in a Redis outage.
        return f"session-{self.digest}"


class Sessions:
    """Opens, checks and closes console sessions.

    Its owner must call `refresh` and `retry_sign_outs` every `REFRESH_INTERVAL` seconds.
    """

    def __init__(
        self,
        keyring: Keyring,
        store: SessionStore,
        state: SharedState,
        people: People | None = None,
    ) -> None:
        self._keyring = keyring
        self._people = people
        self._store = store
        self._state = state
        self._last_known: dict[str, bool] = {}
        self._closing: set[ConsoleSession] = set()
        """Signed out through this process, and not yet recorded in both back ends."""

    async def open(self, who: ApiKey | Person, lifetime: int) -> ConsoleSession:
        """Start a session of `lifetime` seconds.

        Raises `StoreUnavailable` if nothing can record it.
        """
        expires_at = int(time.time()) + lifetime
        claim = f"{who.id}.{expires_at}.{secrets.token_urlsafe(18)}"
        session = ConsoleSession(who, f"{claim}.{_signature(who, claim)}", expires_at)
        recording = self._store.open(session.digest, expires_at)
        if not any(await _succeeded(recording, self._write_marker(session, _OPEN))):
            raise StoreUnavailable("neither the database nor the shared state can record a session")
        return session

    async def verify(self, cookie: str) -> ConsoleSession | None:
        """Return the session of a correctly signed, unexpired cookie whose key, if any, is live.

        This does not check whether the session has been signed out; `find` does.
        """
        if not (parts := _COOKIE.fullmatch(cookie)):
            return None
        claim, who_id, expires_at, signature = parts.groups()
        if int(expires_at) <= time.time():
            return None
        person = self._people.by_id(who_id) if self._people else None
        who = person or await self._keyring.by_id(who_id)
        if who is None:
            return None
        if not hmac.compare_digest(signature, _signature(who, claim)):
            return None
        return ConsoleSession(who, cookie, int(expires_at))

    async def find(self, cookie: str) -> ConsoleSession | None:
        """Return the cookie's session if it is valid and has not been signed out.

        Raises `StoreUnavailable` if neither the database nor the shared state can be reached.
        """
        session = await self.verify(cookie)
        if session is None or session in self._closing:
            return None
        records, markers = await self._look_up(session)
        if records is None and markers is None:
            raise StoreUnavailable("neither the database nor the shared state can be reached")
        is_open = (self._last_known if records is None else records).get(session.digest)
        if is_open is False or markers == [_CLOSED]:
            return None
        return session if is_open or markers == [_OPEN] else None

    async def close(self, session: ConsoleSession) -> None:
        """Sign a session out. Raises `StoreUnavailable` if the database cannot record that yet.

        Either way, `retry_sign_outs` keeps trying to record it in whichever back end failed.
        """
        self._closing.add(session)
        in_database, in_state = await self._record_closed(session)
        if not in_database:
            raise StoreUnavailable("the sign-out cannot be recorded")
        if not in_state:
            # The shared state will come back saying that it is open. Let every process copy the
            # record first, in case the database is the next to fail.
            await asyncio.sleep(2 * REFRESH_INTERVAL)
            await self._store.get(session.digest)

    async def refresh(self) -> None:
        """Copy the database's sessions into memory, for use in an outage.

        Raises `StoreUnavailable`.
        """
        self._last_known = await self._store.all()

    async def retry_sign_outs(self) -> None:
        """Record earlier sign-outs in whichever back end was unavailable at the time."""
        await asyncio.gather(*map(self._record_closed, list(self._closing)))

    async def _record_closed(self, session: ConsoleSession) -> list[bool]:
        recording = self._store.close(session.digest, session.expires_at)
        written = await _succeeded(recording, self._write_marker(session, _CLOSED))
        if all(written):
            self._closing.discard(session)
        return written

    async def _write_marker(self, session: ConsoleSession, marker: int) -> None:
        await self._state.write_markers([(session.bucket, 1, marker, session.expires_at)])

    async def _look_up(
        self, session: ConsoleSession
    ) -> tuple[dict[str, bool] | None, list[int] | None]:
        """Ask the database and the shared state about a session.

        A slow or failed one gives None.
        """
        records = asyncio.create_task(_or_none(self._store.get(session.digest)))
        markers = asyncio.create_task(_or_none(self._state.read_markers([(session.bucket, 1)])))
        both: list[asyncio.Task[object]] = [records, markers]
        try:
            done, _ = await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
            has_answer = any(look_up.result() is not None for look_up in done)
            await asyncio.wait(both, timeout=_LONGEST_LOOK_UP if has_answer else None)
            return (
                records.result() if records.done() else None,
                markers.result() if markers.done() else None,
            )
        finally:
            await cancel_and_wait(both)


async def _or_none(read: Awaitable[T]) -> T | None:
    try:
        return await read
    except (StoreUnavailable, StateUnavailable):
        return None


async def _succeeded(*writes: Awaitable[None]) -> list[bool]:
    """Run the writes concurrently, and return for each whether its back end was available."""

    async def attempt(write: Awaitable[None]) -> bool:
        await write
        return True

    return list(map(bool, await asyncio.gather(*(_or_none(attempt(each)) for each in writes))))


def _signature(who: ApiKey | Person, text: str) -> str:
    return hmac.new(who.digest, text.encode(), hashlib.sha256).hexdigest()
