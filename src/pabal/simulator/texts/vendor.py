"""What a text vendor's rules must provide. Implementations do no I/O and are given the time."""

import re
from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

from msgspec import Struct, json

from pabal.simulator.messages import JSON_TYPE, Request, Response
from pabal.simulator.texts.ledger import Text
from pabal.simulator.vendor import Vendor

UNREADABLE = (ValueError, RecursionError)
"""What decoding and converting raise."""


class Batch(Struct):
    """A healthy vendor's view of a request to send. Nothing has been taken yet."""

    texts: list[Text]
    answer: Response | Callable[[], Response]
    """A refusal of it all; or what takes each text that has no refusal of its own, and answers."""
    headers: dict[str, str] = {}
    """Those worth recording."""


class Post(Struct, frozen=True):
    """A call of a webhook."""

    url: str
    headers: dict[str, str]
    body: bytes


class Codes(Struct, frozen=True):
    """A vendor's results."""

    delivered: str
    network_fault: str
    no_subscriber: str


class TextVendor(Vendor):
    protocols: ClassVar[tuple[str, ...]] = ("h2", "http/1.1")
    stream_limit = 128
    max_body = 16 * 1024 * 1024
    throttle_status: ClassVar[int] = 429
    takes: ClassVar[tuple[type, ...]] = ()
    """Which of `Webhook`, `AlimTalkTemplate`, `CallLimits` and `OptOutCall` apply here."""
    code_pattern: ClassVar[str] = r"[1-9][0-9]{0,8}"

    def __init__(self) -> None:
        super().__init__()
        self.templates: dict[str, str] = {}
        self.webhook_url: str | None = None
        self.opt_outs: dict[str, float] = {}
        """When each number, in E.164, called the 080 number."""
        self.revoked = False
        """Even the right credentials are refused."""

    @abstractmethod
    def read(self, request: Request, now: float) -> Batch | Response:
        """Check a send, or answer anything else. It never raises, whatever the request holds."""

    @abstractmethod
    def codes(self, text: Text) -> Codes: ...

    def limit_calls(self, sends: int, lists: int) -> None:
        """Change the limits on calls, where the vendor has any."""

    def opt_outs_between(self, start: float, end: float) -> list[tuple[str, float]]:
        """Each national number and the time of its call, newest first."""
        calls = sorted(self.opt_outs.items(), key=lambda call: (call[1], call[0]), reverse=True)
        return [(number.replace("+82", "0"), at) for number, at in calls if start <= at < end]

    def note_update(self, text: Text) -> None:
        """The text has left the queue, with a result or never to have one."""

    def posts(self, texts: list[Text], *, backwards: bool) -> list[list[Post]]:
        """The webhook calls for these updates. Each inner list is made in order."""
        return []

    def again(self, post: Post) -> Post | None:
        """What follows a call that failed, if anything does."""
        return None

    def expire_credentials(self, now: float) -> None:
        self.revoked = True


def as_number(code: str) -> int | str:
    """For vendors whose codes are JSON numbers. An injected code may be any text."""
    return int(code) if re.fullmatch(r"-?[0-9]{1,9}", code) else code


def json_response(status: int, document: object, reason: str | None = None) -> Response:
    return Response(status, (JSON_TYPE,), json.encode(document), reason)


def in_hundreds(texts: list[Text], *, backwards: bool) -> list[list[Text]]:
    """The texts that have a result, as many to a list as one webhook call carries."""
    settled = [text for text in texts if text.content.result is not None]
    if backwards:
        settled.reverse()
    return [settled[start : start + 100] for start in range(0, len(settled), 100)]
