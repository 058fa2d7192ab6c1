"""What a text vendor's rules must provide. Implementations do no I/O and are given the time."""

import re
from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

from msgspec import Struct, json

from pabal.simulator.faults import AlimTalkTemplate
from pabal.simulator.messages import JSON_TYPE, HttpRequest, HttpResponse
from pabal.simulator.texts.text_store import Text
from pabal.simulator.vendor import SimulatedVendorRules

UNREADABLE = (ValueError, RecursionError)
"""What decoding and converting raise."""


class SendBatch(Struct):
    """A parsed send request, before any fault is applied or any text is accepted."""

    texts: list[Text]
    answer: HttpResponse | Callable[[], HttpResponse]
    """A refusal of the whole request, or a function that accepts the valid texts and responds."""
    headers: dict[str, str] = {}
    """Those worth recording."""


class WebhookCall(Struct, frozen=True):
    """A call of a webhook."""

    url: str
    headers: dict[str, str]
    body: bytes


class ResultCodes(Struct, frozen=True):
    """The codes with which a vendor reports delivery and the two usual failures."""

    delivered: str
    network_fault: str
    no_subscriber: str


class TextVendorRules(SimulatedVendorRules):
    """The rules of an SMS, AlimTalk or email vendor, which reports results later."""

    protocols: ClassVar[tuple[str, ...]] = ("h2", "http/1.1")
    stream_limit = 128
    max_body = 16 * 1024 * 1024
    throttle_status: ClassVar[int] = 429
    supported_settings: ClassVar[tuple[type, ...]] = ()
    """Which of `Webhook`, `AlimTalkTemplate`, `CallLimits` and `OptOutCall` apply here."""
    code_pattern: ClassVar[str] = r"[1-9][0-9]{0,8}"

    def __init__(self) -> None:
        super().__init__()
        self.templates: dict[str, AlimTalkTemplate] = {}
        self.webhook_url: str | None = None
        self.opt_outs: dict[str, float] = {}
        """When each number, in E.164, called the 080 number."""
        self.revoked = False
        """Even the right credentials are refused."""

    @abstractmethod
    def read(self, request: HttpRequest, now: float) -> SendBatch | HttpResponse:
        """Validate a send request, or answer any other. It never raises, whatever it is given."""

    @abstractmethod
    def codes(self, text: Text) -> ResultCodes: ...

    def limit_calls(self, sends: int, lists: int) -> None:
        """Change the limits on calls, where the vendor has any."""

    def opt_outs_between(self, start: float, end: float) -> list[tuple[str, float]]:
        """Return the numbers that opted out in this period, each with its time, newest first."""
        calls = sorted(self.opt_outs.items(), key=lambda call: (call[1], call[0]), reverse=True)
        return [(number.replace("+82", "0"), at) for number, at in calls if start <= at < end]

    def note_update(self, text: Text) -> None:
        """Note that a text has left the vendor's queue, with a result or never to have one."""

    def posts(self, texts: list[Text], *, backwards: bool) -> list[list[WebhookCall]]:
        """Return the webhook calls that report these texts. Each inner list is posted in order."""
        return []

    def retry_of(self, post: WebhookCall) -> WebhookCall | None:
        """Return the call that retries a failed webhook, or None if the vendor gives up."""
        return None

    def expire_credentials(self, now: float) -> None:
        self.revoked = True


def as_number(code: str) -> int | str:
    """Return a result code as an integer if it is numeric. An injected code may be any text."""
    return int(code) if re.fullmatch(r"-?[0-9]{1,9}", code) else code


def json_response(status: int, document: object, reason: str | None = None) -> HttpResponse:
    return HttpResponse(status, (JSON_TYPE,), json.encode(document), reason)


def in_hundreds(texts: list[Text], *, backwards: bool) -> list[list[Text]]:
    """Split the texts that have a result into lists of 100, one for each webhook call."""
    settled = [text for text in texts if text.content.result is not None]
    if backwards:
        settled.reverse()
    return [settled[start : start + 100] for start in range(0, len(settled), 100)]
