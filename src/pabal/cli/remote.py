"""The commands' line to a running platform."""

import time
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from pabal.cli.failures import fail


class Remote:
    def __init__(self, url: str, key: str) -> None:
        key = key.strip()
        if not (key.isascii() and key.isprintable() and key):
            fail("--key is not an API key")
        self.url = url
        self._http = httpx.Client(headers={"Authorization": f"Bearer {key}"}, timeout=30)

    @classmethod
    def find(cls, url: str | None, key: str, config: Path | None) -> "Remote":
        if url is None:
            from pabal.settings import load_settings

            url = f"http://{load_settings(config).listen}"
        return cls(url.rstrip("/"), key)

    def call(self, method: str, path: str, body: object = None, **headers: str) -> Any:
        try:
            answer = self._http.request(method, self.url + path, json=body, headers=headers)
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            fail(f"cannot reach {self.url}: {error}")
        if answer.headers.get("content-type") == "application/problem+json":
            fail("{detail} ({status} {code})".format_map(answer.json()))
        if answer.status_code != 204 and answer.headers.get("content-type") != "application/json":
            fail(f"{self.url} answered {answer.status_code}, and not as Pabal does")
        return answer.json() if answer.content else None

    def timeline(self, message_id: str, wait: float = 0) -> dict[str, Any]:
        """Waits up to `wait` seconds for the message to be final."""
        deadline = time.monotonic() + wait
        while True:
            message: dict[str, Any] = self.call("GET", f"/v1/messages/{quote(message_id, safe='')}")
            if message["final"] or time.monotonic() >= deadline:
                return message
            time.sleep(0.1)

    def close(self) -> None:
        self._http.close()
