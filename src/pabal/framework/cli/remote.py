"""The API client that commands use to reach a running platform."""

from pathlib import Path
from typing import Any, TypeVar

from pabal.client import Client, PabalError, operations
from pabal.client.calls import Plan
from pabal.framework.cli.failures import fail

T = TypeVar("T")
_RETRY_FOR = 2  # A person is waiting.


class Remote(Client):
    """An API client that exits with a one-line message on any error."""

    def __init__(self, url: str, key: str, retry_for: float = _RETRY_FOR) -> None:
        try:
            super().__init__(url, key, retry_for=retry_for)
        except ValueError as error:
            fail(str(error))

    @classmethod
    def find(
        cls, url: str | None, key: str, config: Path | None, retry_for: float = _RETRY_FOR
    ) -> "Remote":
        """Return a client for `url`, or without one for the `listen` address in the settings."""
        if url is None:
            from pabal.settings import load_settings

            url = f"http://{load_settings(config).listen}"
        return cls(url, key, retry_for)

    def timeline(self, message_id: str, wait: float = 0) -> dict[str, Any]:
        """Return a message's timeline, waiting up to `wait` seconds for its status to be final."""
        return self._run(operations.watch(self._api, message_id, wait))

    def _run(self, plan: Plan[T]) -> T:
        try:
            return super()._run(plan)
        except (PabalError, ValueError) as error:
            fail(str(error))
