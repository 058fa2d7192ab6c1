"""What a simulator can be told to do wrong, as values: `simulators.fcm.inject(Hang(share=0.01))`.

In JSON the class is the field "fault", in snake case: `{"fault": "hang", "share": 0.01}`.
"""

import re
from collections.abc import Set
from random import Random
from typing import Annotated

from msgspec import Meta, Struct

from pabal.simulator.numbers import Carrier, carrier_of

Seconds = Annotated[float, Meta(ge=0)]
Status = Annotated[int, Meta(ge=200, le=599)]
StreamNumber = Annotated[int, Meta(ge=0, lt=2**31)]


def _snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


class _Fault(Struct, frozen=True, forbid_unknown_fields=True, tag_field="fault", tag=_snake_case):
    pass


class RequestFault(_Fault, frozen=True, kw_only=True):
    """A fault that affects the requests which meet every condition given, until it is healed.

    With no condition, it affects them all.

    Where several faults match one request, the one injected first applies.
    """

    share: Annotated[float, Meta(ge=0, le=1)] = 1.0
    count: Annotated[int, Meta(ge=1)] | None = None
    """Stop after striking this many."""
    tokens: Set[str] | None = None
    """Device tokens, numbers or email addresses. One matching recipient affects its whole batch."""
    carrier: Carrier | None = None
    taken: bool = False
    """A text or email is delivered all the same, so the sender cannot know what happened."""
    lookups: bool = False
    """Affect a text vendor's searches and polls in place of its sends."""


class Hang(RequestFault, frozen=True):
    """Read the request and never answer it, not even once healed."""


class Throttle(RequestFault, frozen=True):
    """Answer with the vendor's 429."""

    retry_after: Annotated[int, Meta(ge=0)] | None = None


class Answer(RequestFault, frozen=True):
    """Answer with this status, in the vendor's error format or as a proxy's HTML page."""

    status: Status
    reason: str | None = None
    """The vendor's code, such as APNs's `reason` or FCM's `errorCode`."""
    retry_after: Annotated[int, Meta(ge=0)] | None = None
    html: str | None = None


class ResetStream(RequestFault, frozen=True):
    """Reset the stream with INTERNAL_ERROR. Over HTTP/1.1, drop the connection."""

    refused: bool = False
    """Use REFUSED_STREAM, which promises that the request was not processed."""


class DropAfterReading(RequestFault, frozen=True):
    """Cut the connection on reading the request."""


class GoAwayAfterReading(RequestFault, frozen=True):
    """Send GOAWAY on reading the request. Earlier streams finish."""

    processed: bool = False
    """Name this request's stream as the last, so that it is answered too."""


class FailTokenEndpoint(RequestFault, frozen=True):
    """Refuse exchanges at the vendor's OAuth endpoint."""

    status: Status = 503
    error: str = "temporarily_unavailable"
    hang: bool = False


class Latency(_Fault, frozen=True):
    """Answer each push after `seconds`, plus up to `jitter` more. Healing leaves it in place."""

    seconds: Seconds
    jitter: Seconds = 0.0


class DeadTokens(_Fault, frozen=True):
    """Answer pushes to these device tokens as unregistered."""

    tokens: Set[str]
    at: Seconds | None = None
    """Since when, in epoch seconds; by default, now."""


class ExpireCredentials(_Fault, frozen=True):
    """Expire every access token issued, and every provider token seen, until now."""


class AccessTokenLife(_Fault, frozen=True):
    """Set the lifetime of the access tokens that are issued from now on."""

    seconds: Annotated[int, Meta(ge=0)]


class StreamLimit(_Fault, frozen=True):
    """Change the limit of concurrent streams, on open connections too."""

    streams: StreamNumber


class GoAway(_Fault, frozen=True):
    """Send GOAWAY on every open connection, and close it once the streams that count finish."""

    last_stream_id: StreamNumber | None = None
    """Higher streams are not processed. By default, the highest read so far."""
    reason: str | None = None


class DropConnections(_Fault, frozen=True):
    """Cut every open connection."""


class Silence(_Fault, frozen=True):
    """Keep every open connection open, but never send on it again. New connections work."""


class RecipientFault(RequestFault, frozen=True):
    """A fault that affects single recipients of texts and emails, not whole requests.

    So `count` and `share` are of recipients.
    """


class Refuse(RecipientFault, frozen=True):
    """Refuse the recipient with this code, inside a 200 where the vendor does so."""

    code: str | int


class FailDelivery(RecipientFault, frozen=True):
    """Accept the message, then report this code; by default, one for a carrier's network fault."""

    code: str | int | None = None


class NeverReport(RecipientFault, frozen=True):
    """Accept the message, and never deliver it or give a result, not even once healed."""


class WebhookFault(_Fault, frozen=True):
    """A fault in how delivery results are posted to the webhook, until healed. Polls work."""


class WithholdWebhooks(WebhookFault, frozen=True):
    """Post no delivery results to the webhook. What is withheld is never posted."""


class RepeatWebhooks(WebhookFault, frozen=True):
    """Post every delivery result to the webhook twice."""


class ReorderWebhooks(WebhookFault, frozen=True):
    """Post later results before earlier ones, and Twilio's final status before its `sent`."""


class EarlyWebhooks(WebhookFault, frozen=True):
    """Post the result at once, and answer the send only when that post has been answered."""


class Webhook(_Fault, frozen=True):
    """Set where Solapi or NHN Cloud posts results: a loopback URL, or None. Healing keeps it."""

    url: str | None


class ReceiptDelay(_Fault, frozen=True):
    """Set the delay between a send's response and its delivery result. Healing keeps it."""

    seconds: Seconds


class AlimTalkTemplate(_Fault, frozen=True, tag="alimtalk_template"):
    """Register an approved AlimTalk template, with `#{name}` variables. Healing keeps it."""

    id: str
    text: str
    buttons: list[dict[str, str]] | None = None
    """In the form that a record shows them. If left out, any buttons are accepted."""


class CallLimits(_Fault, frozen=True):
    """Set how many sends and list calls Solapi allows in any five seconds. Healing keeps it."""

    sends: Annotated[int, Meta(ge=1)] = 100
    lists: Annotated[int, Meta(ge=1)] = 20


class OptOutCall(_Fault, frozen=True):
    """Put these numbers on Solapi's or NHN Cloud's opt-out list, as a call to its 080 line does.

    They stay on the list.
    """

    tokens: Set[str]
    at: Annotated[float, Meta(ge=0, le=2**32)] | None = None
    """When, in epoch seconds; by default, now."""


TextFault = (
    Refuse
    | FailDelivery
    | NeverReport
    | WithholdWebhooks
    | RepeatWebhooks
    | ReorderWebhooks
    | EarlyWebhooks
    | Webhook
    | ReceiptDelay
    | AlimTalkTemplate
    | CallLimits
    | OptOutCall
)
PushFault = Hang | Throttle | Answer | ResetStream | DropAfterReading | GoAwayAfterReading
ConnectionFault = GoAway | DropConnections | Silence
Fault = (
    PushFault
    | TextFault
    | ConnectionFault
    | FailTokenEndpoint
    | Latency
    | DeadTokens
    | ExpireCredentials
    | AccessTokenLife
    | StreamLimit
)


class Schedule:
    """The request faults in force, and how many more requests each may affect."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self._entries: list[_ActiveFault] = []

    def add(self, fault: RequestFault) -> None:
        self._entries.append(_ActiveFault(fault, fault.count))

    def clear(self) -> None:
        self._entries.clear()

    def next_fault(self, *tokens: str | None) -> RequestFault | None:
        """Return the fault for a request to these recipients, if any, using up one of its count."""
        for index, entry in enumerate(self._entries):
            fault = entry.fault
            if not any(_matches(fault, token) for token in tokens):
                continue
            if fault.share < 1 and self._random.random() >= fault.share:
                continue
            if entry.left is not None:
                entry.left -= 1
                if entry.left <= 0:
                    del self._entries[index]
            return fault
        return None


def _matches(fault: RequestFault, token: str | None) -> bool:
    if fault.tokens is not None and token not in fault.tokens:
        return False
    return fault.carrier is None or (
        token is not None and token.startswith("+") and carrier_of(token) == fault.carrier
    )


class _ActiveFault(Struct):
    fault: RequestFault
    left: int | None
