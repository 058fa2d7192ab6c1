"""Who is signed in to the console. Any process can tell, from the cookie and the shared state."""

import asyncio
import hashlib
import hmac
import logging
import re
import secrets
import time
from contextlib import suppress
from typing import NamedTuple

from pabal.api.auth import Keyring
from pabal.state.interface import State, StateUnavailable
from pabal.store import ApiKey

logger = logging.getLogger(__name__)

_COOKIE = re.compile(r"(([\w-]+)\.(\d{1,12})\.[\w-]+)\.([0-9a-f]{64})", re.ASCII)
_CLOSED, _OPEN = 1, 2  # Of two marks the lower wins, so a closed session stays closed.
_LONGEST_LOOK_UP = 0.5


class Session(NamedTuple):
    key: ApiKey
    cookie: str
    expires_at: int

    @property
    def csrf_token(self) -> str:
        return _signature(self.key, f"csrf {self.cookie}")

    @property
    def bucket(self) -> str:
        return f"console-{hashlib.sha256(self.cookie.encode()).hexdigest()}"


class Sessions:
    """A cookie is signed with its key's digest, and marked as open in the shared state.

    The mark makes signing out final, and keeps a copy of the database from being enough to sign
    in. While the state is away the signature alone counts, as the console is needed most then.
    """

    def __init__(self, keyring: Keyring, state: State) -> None:
        self._keyring = keyring
        self._state = state

    async def open(self, key: ApiKey, lifetime: int) -> Session:
        expires_at = int(time.time()) + lifetime
        claim = f"{key.id}.{expires_at}.{secrets.token_urlsafe(18)}"
        session = Session(key, f"{claim}.{_signature(key, claim)}", expires_at)
        await self._mark(session, _OPEN)
        return session

    async def find(self, cookie: str) -> Session | None:
        if not (parts := _COOKIE.fullmatch(cookie)):
            return None
        claim, key_id, expires_at, signature = parts.groups()
        if int(expires_at) <= time.time():
            return None
        key = await self._keyring.by_id(key_id)
        if key is None or not key.is_admin:
            return None
        if not hmac.compare_digest(signature, _signature(key, claim)):
            return None
        session = Session(key, cookie, int(expires_at))
        with suppress(StateUnavailable, TimeoutError):
            marks = self._state.read_marks([(session.bucket, 1)])
            if await asyncio.wait_for(marks, _LONGEST_LOOK_UP) != [_OPEN]:
                return None
        return session

    async def close(self, session: Session) -> None:
        await self._mark(session, _CLOSED)

    async def _mark(self, session: Session, mark: int) -> None:
        try:
            await self._state.write_marks([(session.bucket, 1, mark, session.expires_at)])
        except StateUnavailable as error:
            logger.warning("a console session went unrecorded", extra={"cause": str(error)})


def _signature(key: ApiKey, text: str) -> str:
    return hmac.new(key.digest, text.encode(), hashlib.sha256).hexdigest()
