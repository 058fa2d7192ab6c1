"""Calls the user's `oauth_cb` on a thread of its own, and shares its token between clients.

confluent-kafka calls `oauth_cb` from inside `poll`. For the producer that is the event loop, which
a request to an identity provider would block. And if the callback raises, so does `poll`.
"""

import threading
import time
from collections.abc import Callable
from typing import Any

from pabal.log.backoff import exponential_backoff
from pabal.log.interface import LogUnavailable
from pabal.log.kafka.client_log import logger

Token = tuple[Any, ...]
"""The token, its expiry in seconds since the epoch, and optionally a principal and extensions."""

_FIRST_RETRY, _LONGEST_RETRY = 0.25, 10.0
_SHORTEST_LIFE = 2.0


class OAuthTokens:
    """An `oauth_cb` that answers at once, with the newest token that `fetch` has returned.

    It renews the token halfway through its life, and retries with back-off when `fetch` fails.
    """

    def __init__(self, fetch: Callable[[str | None], Token], config: str | None) -> None:
        self._fetch = fetch
        self._config = config
        self._token: Token = ()
        self._failure = "oauth_cb has not returned yet"
        self._has_token = threading.Event()
        self._closed = threading.Event()
        self._started = threading.Lock()  # acquired once, and never released

    def __call__(self, _config: str | None) -> Token:
        token, expiry, *rest = self._token
        # The client rejects an expired token. This way it soon asks for another.
        return token, max(float(expiry), time.time() + _SHORTEST_LIFE), *rest

    def wait_for_first(self, timeout: float) -> None:
        """Block until there is a token to open a client with. Raises `LogUnavailable`."""
        if self._started.acquire(blocking=False):
            threading.Thread(target=self._renew, name="pabal-oauth", daemon=True).start()
        if not self._has_token.wait(timeout):
            raise LogUnavailable(f"there is no OAuth token: {self._failure}")

    def close(self) -> None:
        self._closed.set()

    def _renew(self) -> None:
        failures, delay = 0, 0.0
        while not self._closed.wait(delay):
            try:
                token = tuple(self._fetch(self._config))
                life = float(token[1]) - time.time()
                if not isinstance(token[0], str) or not life > 0:
                    raise ValueError("it must return a text and an expiry time in the future")
            except Exception as error:
                self._failure = f"oauth_cb failed: {error!r}"
                logger.warning("oauth_cb failed; trying again", exc_info=error)
                failures += 1
                delay = exponential_backoff(failures, _FIRST_RETRY, _LONGEST_RETRY)
            else:
                self._token, failures = token, 0
                self._has_token.set()
                delay = min(max(life / 2, _FIRST_RETRY), threading.TIMEOUT_MAX)


_shared: list[tuple[object, OAuthTokens]] = []  # Not a dict, as a callback need not be hashable.


def shared_tokens(fetch: Callable[[str | None], Token], config: str | None) -> OAuthTokens:
    """Return the process's one `OAuthTokens` for this callback, which is never closed."""
    for source, tokens in _shared:
        if source == (fetch, config):
            return tokens
    _shared.append(((fetch, config), tokens := OAuthTokens(fetch, config)))
    return tokens
