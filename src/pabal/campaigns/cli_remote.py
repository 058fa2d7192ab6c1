"""The API client of `pabal campaign`, which streams files and shows progress bars."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

import httpx
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from pabal.campaigns.quiet_hours import holds_too_many
from pabal.client import Client, Conflict, PabalError
from pabal.framework.cli.failures import fail
from pabal.framework.cli.remote import Remote

Campaign = dict[str, Any]
_POLL_INTERVAL = 0.5
_RETRY_START_FOR = 10


class CampaignRemote(Remote):
    """An API client with the campaign calls. Any error ends the command with a short message."""

    def on(self, campaign_id: str, method: str, suffix: str = "") -> Campaign:
        """Call a route under one campaign's path, and return the campaign."""
        campaign: Campaign = self.call(method, _path(campaign_id) + suffix)
        return campaign

    def create(self, request: dict[str, Any], idempotency_key: str) -> Campaign:
        headers = {"Idempotency-Key": idempotency_key}
        campaign: Campaign = self._run(self._api.call("POST", "/v1/campaigns", request, headers))
        return campaign

    def check(self, campaign: Campaign, file: Path | None) -> Campaign:
        """Upload the file if there is one, wait for the dry run, and return the campaign."""
        with _bar() as bar:
            task = bar.add_task("Checking rows", total=None)
            if file:
                self._upload(campaign["id"], file)
            while (campaign := self.on(campaign["id"], "GET"))["state"] == "checking":
                bar.update(task, completed=(campaign["report"] or {}).get("rows", 0))
                time.sleep(_POLL_INTERVAL)
        return campaign

    def test(self, campaign_id: str, users: list[str]) -> list[str]:
        """Send the campaign's message to these users, and return the messages' ids."""
        path = f"{_path(campaign_id)}/test"
        answer = self._run(self._api.call("POST", path, {"users": users}, repeatable=False))
        return list(answer["ids"])

    def start(self, campaign_id: str, skip_bad_rows: bool, send_again: bool = False) -> Campaign:
        """Start the campaign. Starting twice is harmless, so it retries even after a timeout."""
        api = replace(self._api, retry_for=self._api.timeout + _RETRY_START_FOR)
        path = f"{_path(campaign_id)}/start?skip_bad_rows={json.dumps(skip_bad_rows)}"
        path += f"&send_again={json.dumps(send_again)}"
        try:
            campaign: Campaign = Client._run(self, api.call("POST", path))
        except PabalError as error:
            if isinstance(error, Conflict) and error.code == "already_sent":
                fail(str(error).replace("start with `send_again`", "give --send-again"))
            warning = (
                f". It may be sending: see `pabal campaign show {campaign_id}` before you retry"
            )
            fail(f"{error}{warning if error.in_doubt else ''}")
        return campaign

    def drop_unstarted(self, campaign: Campaign) -> None:
        """Try to delete an unstarted campaign, ignoring any error.

        The server refuses if it has started after all, and deletes a forgotten one after a day.
        """
        with suppress(httpx.HTTPError):
            self._http.delete(self.url + _path(campaign["id"]))

    def follow(self, campaign: Campaign) -> Campaign:
        """Show a progress bar until the campaign ends, or waits for a later time or quiet hours."""
        with _bar() as bar:
            task = bar.add_task("", total=(campaign["report"] or {}).get("recipients"))
            while campaign["state"] in ("sending", "paused") and not _waits_for_quiet_hours(
                campaign
            ):
                bar.update(task, description=campaign["state"], completed=campaign["done"])
                time.sleep(_POLL_INTERVAL)
                campaign = self.on(campaign["id"], "GET")
        return campaign

    def export(self, campaign_id: str, output: BinaryIO) -> None:
        with self._stream("GET", f"{_path(campaign_id)}/export") as answer:
            for piece in answer.iter_bytes():
                output.write(piece)

    def _upload(self, campaign_id: str, file: Path) -> None:
        with file.open("rb") as source:
            pieces = iter(lambda: source.read(1 << 16), b"")
            with self._stream("PUT", f"{_path(campaign_id)}/file", pieces):
                pass

    @contextmanager
    def _stream(
        self, method: str, path: str, content: Iterator[bytes] | None = None
    ) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, self.url + path, content=content) as answer:
                if answer.headers.get("content-type") == "application/problem+json":
                    answer.read()
                    fail("{detail} ({status} {code})".format_map(answer.json()))
                if not answer.is_success:
                    fail(f"{self.url} answered {answer.status_code}, and not as Pabal does")
                yield answer
        except httpx.HTTPError as error:
            fail(f"the transfer with {self.url} broke off: {error}")


def _waits_for_quiet_hours(campaign: Campaign) -> bool:
    """Return whether a campaign is waiting for quiet hours to end, or for a later time zone."""
    held_back: int = campaign["counts"].get("scheduled", 0)
    if campaign.get("local_time"):
        return held_back > 0
    if (campaign["lane"], campaign["state"]) != ("ad", "sending"):
        return False
    if campaign["rate"] and holds_too_many(campaign["rate"], held_back, campaign["done"]):
        return True
    return 0 < held_back >= int(campaign["report"]["recipients"] - campaign["done"])


def _path(campaign_id: str) -> str:
    return f"/v1/campaigns/{quote(campaign_id.strip(), safe='')}"


def _bar() -> Progress:
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
