"""What a simulator received, and what became of it."""

import logging
from enum import StrEnum
from typing import Any

import msgspec
from msgspec import Struct

logger = logging.getLogger(__name__)

DEFAULT_KEEP = 200_000


class Fate(StrEnum):
    """How a request ended. The values appear in the control API as `fate`."""

    PENDING = "pending"
    """Its answer is not due yet."""
    ANSWERED = "answered"
    HUNG = "hung"
    """A fault, or a silent connection, swallowed it."""
    RESET = "reset"
    DROPPED = "dropped"
    """The simulator cut its connection."""
    UNPROCESSED = "unprocessed"
    """Turned away by REFUSED_STREAM or GOAWAY, which promise that it had no effect."""
    ABANDONED = "abandoned"
    """The client cancelled it, or left, before its answer was due."""


class Content(Struct, gc=False):
    """A text or an email as its recipient would see it, and whether they did."""

    type: str
    """SMS, LMS, ATA (AlimTalk) or EMAIL."""
    text: str
    subject: str | None = None
    sender: str | None = None
    html: str | None = None
    template: str | None = None
    variables: dict[str, str] | None = None
    """Of an AlimTalk, as the vendor got them. Its template's buttons may use any of them."""
    cut: bool = False
    """The vendor shortened the text or the subject, and did not say so."""
    vendor_fallback: bool = False
    """The vendor was left free to follow a failed AlimTalk with a text of its own."""
    id: str | None = None
    """The vendor's."""
    taken: bool = False
    """The vendor set about delivering it, whether or not the sender heard so."""
    result: str | None = None
    """The vendor's final code."""
    result_at: float | None = None
    delivered: bool | None = None
    """None while there is no result."""
    delivered_at: float | None = None
    buttons: list[dict[str, str]] | None = None
    """Of an AlimTalk: `name`, `type`, and any of `link`, `pc_link`, `ios_link`, `android_link`."""


class Received(Struct, gc=False):
    """One recipient of a request, valid or not. Recorded when read, and updated when it ends."""

    vendor: str
    at: float
    """Epoch seconds."""
    token: str | None
    """A device token, a number in E.164 or an email address."""
    headers: dict[str, str]
    """Those that bear on delivery; never credentials."""
    body: str
    """Of a batch, this recipient's part."""
    connection: int
    """Counted from 1 for each vendor."""
    stream: int
    fate: Fate = Fate.PENDING
    status: int | None = None
    """None unless it was answered."""
    reason: str | None = None
    """The vendor's code for a refusal, which may come inside a 200."""
    ended_at: float | None = None
    request: int = 0
    """Counted from 1 for each vendor; the recipients of a batch share it."""
    content: Content | None = None
    """None for a push, and for a request that could not be read."""

    @property
    def accepted(self) -> bool:
        """Return whether the simulator's response accepted this recipient."""
        return self.status is not None and self.status < 300 and self.reason is None

    @property
    def payload(self) -> Any:
        """The content as a dict, or else the body parsed; None if that is not JSON."""
        if self.content is not None:
            return msgspec.structs.asdict(self.content)
        # Parsed on each use, since text takes a third of the memory.
        try:
            return msgspec.json.decode(self.body)
        except (msgspec.DecodeError, RecursionError):
            return None


class Counts(Struct):
    """Totals since the start, whatever the record still holds."""

    received: int = 0
    """Recipients."""
    accepted: int = 0
    forgotten: int = 0
    """Dropped from the front of the record to bound its memory."""
    connections: int = 0
    token_exchanges: int = 0
    """Requests to the OAuth endpoint, granted or not."""
    overruns: int = 0
    """Streams opened beyond the limit."""
    requests: int = 0
    """Requests to send, each for one recipient or many."""
    lookups: int = 0
    """Every other request to a text vendor: searches and polls."""
    delivered: int = 0
    webhooks: int = 0
    """Posts that were answered with a 2xx."""
    failed_webhooks: int = 0


class ReceivedRequests:
    """The latest `keep` recipients that a simulator received, in order, and running totals."""

    def __init__(self, keep: int) -> None:
        self.received: list[Received] = []
        self.counts = Counts()
        self._keep = keep

    def add(self, push: Received) -> None:
        if len(self.received) >= self._keep:
            self._forget(self._keep // 10 + 1)
        self.received.append(push)
        self.counts.received += 1

    def _forget(self, oldest: int) -> None:
        del self.received[:oldest]
        self.counts.forgotten += oldest
        logger.warning(
            "The simulator's record is full, so its oldest requests were dropped",
            extra={"forgotten": self.counts.forgotten},
        )
