"""Judges a request as a whole, before anything is enqueued. No I/O."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec import Struct

from pabal.channels.ads import NOT_SET_UP
from pabal.channels.recipients import (
    RecipientParser,
    named_recipient,
)
from pabal.channels.registry import ADDRESS_KINDS, CHANNELS, DEVICE_KINDS, channels_for
from pabal.consent.ad_settings import ad_wording
from pabal.delivery.intake.contents import content_of, wording_of
from pabal.delivery.intake.requests import MAX_RECIPIENTS, MessageRequest, Recipient
from pabal.domain.events import SkippedFallback
from pabal.domain.messages import (
    Carrier,
    Channel,
    Content,
    FallbackChannel,
    InvalidField,
    Lane,
    RecipientKind,
)
from pabal.infra.field_errors import nested_under
from pabal.providers.vendor import Vendor
from pabal.settings import Settings
from pabal.settings.model import PushEntry
from pabal.templates.cache import Name
from pabal.templates.rules import TemplateContent, as_texts

MAX_FILLED_BYTES = 32 * 1024 * 1024
FURTHEST_AHEAD = timedelta(days=30)
Templates = Mapping[Name, TemplateContent]

_REACHED_BY = {kind: channels_for(kind) for kind in ADDRESS_KINDS}


class Target(Struct, frozen=True, gc=False):
    kind: RecipientKind
    to: str
    route: str
    """Unused for a user, whose addresses are looked up later."""
    carrier: Carrier | None
    content: Content
    fallback: tuple[FallbackChannel, ...]
    skipped_fallbacks: tuple[SkippedFallback, ...] = ()


class ValidRequest(Struct, frozen=True):
    request: MessageRequest
    lane: Lane
    targets: list[Target]
    size: int


class _Said(Struct, frozen=True, gc=False):
    """What one recipient is told."""

    content: Content
    fallback: tuple[FallbackChannel, ...]
    size: int


class Validator:
    """Raises `InvalidField`."""

    def __init__(self, settings: Settings, vendors: Mapping[str, Vendor[Any]]) -> None:
        self._max_ttl = settings.topics.retention
        self._region = settings.region
        self._recipients = RecipientParser(settings)
        self._ads = ad_wording(settings)
        self._push_providers: dict[str, dict[str, PushEntry]] = {app: {} for app in settings.apps}
        """By app, then by kind of device."""
        for entry in settings.push_providers:
            self._push_providers[entry.settings.app][entry.adapter.device_kind] = entry
        self._vendors = {
            channel: [vendors[name] for name in names]
            for channel, names in settings.channels.items()
        }
        self._examples = {name: CHANNELS[name].example_address(self._region) for name in CHANNELS}

    def batch(self, requests: Sequence[MessageRequest], templates: Templates) -> list[ValidRequest]:
        if (count := sum(len(request.to) for request in requests)) > MAX_RECIPIENTS:
            reason = f"has {count:,} recipients in all; the limit is {MAX_RECIPIENTS:,}"
            raise InvalidField("messages", reason, "too_many_recipients")
        valid: list[ValidRequest] = []
        room = MAX_FILLED_BYTES
        try:
            for request in requests:
                valid.append(self.message(request, templates, room))
                room -= valid[-1].size
        except InvalidField as error:
            raise nested_under(error, f"messages[{len(valid)}]") from None
        return valid

    def message(
        self, request: MessageRequest, templates: Templates, room: int = MAX_FILLED_BYTES
    ) -> ValidRequest:
        self._check_channels(request)
        lane = _lane(request)
        if request.ttl and request.ttl > self._max_ttl:
            raise InvalidField("ttl", f"is over {self._max_ttl:,} s, the retention of the log")
        _check_schedule(request)
        wording = wording_of(request, templates)
        to_devices = CHANNELS[request.channel].to_devices
        shared = None
        if request.template or request.variables is not None:
            shared = as_texts(request.variables or {})
        targets: list[Target] = []
        common: dict[RecipientKind, _Said] = {}
        said: _Said | None
        size = 0
        for index, recipient in enumerate(request.to):
            try:
                kind, to, route = self._whom(request, recipient)
            except InvalidField as error:
                raise nested_under(error, f"to[{index}]") from None
            try:
                if recipient.variables is not None:
                    values = (shared or {}) | as_texts(recipient.variables)
                    said = self._what(request, wording, kind, values)
                elif not (said := common.get(kind)):
                    said = common[kind] = self._what(request, wording, kind, shared)
                if not to_devices:
                    self._check_any_vendor(request.channel, kind, to, said.content, lane == "ad")
                legs, skipped = self._usable(said.fallback, kind, to, lane == "ad")
            except InvalidField as error:
                raise _for_recipient(error, index) from None
            targets.append(Target(kind, to, route, recipient.carrier, said.content, legs, skipped))
            if (size := size + said.size) > room:
                reason = f"takes the request over {MAX_FILLED_BYTES:,} bytes of content in all"
                raise InvalidField("to", reason, "payload_too_large")
        return ValidRequest(request, lane, targets, size)

    def _check_channels(self, request: MessageRequest) -> None:
        self._recipients.check_app(request.app)
        channel, spec = request.channel, CHANNELS[request.channel]
        if not (self._push_providers[request.app] if spec.to_devices else channel in self._vendors):
            raise InvalidField("channel", f"no provider sends {channel}", "no_provider")
        if request.fallback != [later for later in spec.fallbacks if later in request.fallback]:
            longest = max(((name, *each.fallbacks) for name, each in CHANNELS.items()), key=len)
            raise InvalidField("fallback", f"may go from {' to '.join(longest)}, in that order")
        for channel in request.fallback:
            if channel not in self._vendors:
                raise InvalidField("fallback", f"no provider sends {channel}", "no_provider")

    def _whom(self, request: MessageRequest, to: Recipient) -> tuple[RecipientKind, str, str]:
        kind, text = named_recipient(to)
        if to.carrier and kind != "phone":
            raise InvalidField("carrier", "goes only with phone")
        if kind == "user":
            return kind, text, request.channel
        for channel in (request.channel, *request.fallback):
            if channel not in _REACHED_BY[kind]:
                raise InvalidField(kind, f"cannot be reached by {channel}")
        route: str = request.channel
        if kind in DEVICE_KINDS:
            if (provider := self._push_providers[request.app].get(kind)) is None:
                raise InvalidField(kind, f"the app has no {kind} provider", "no_provider")
            route = provider.name
        return kind, self._recipients.address(kind, text), route

    def _what(
        self,
        request: MessageRequest,
        wording: TemplateContent,
        kind: RecipientKind,
        values: Mapping[str, str] | None,
    ) -> _Said:
        content, size = content_of(request, wording, request.channel, values, self._ads)
        if CHANNELS[request.channel].to_devices:
            for device, provider in self._push_providers[request.app].items():
                if kind in (device, "user"):
                    provider.adapter.check_content(content)
        legs = []
        for channel in request.fallback:
            later, more = content_of(request, wording, channel, values, self._ads)
            legs.append(FallbackChannel(channel, later))
            size += more
        return _Said(content, tuple(legs), size)

    def _usable(
        self, legs: tuple[FallbackChannel, ...], kind: RecipientKind, to: str, is_ad: bool
    ) -> tuple[tuple[FallbackChannel, ...], tuple[SkippedFallback, ...]]:
        """The fallbacks that can carry this recipient's text, and why the others cannot."""
        if not legs:
            return (), ()
        usable, skipped = [], []
        for leg in legs:
            try:
                self._check_any_vendor(leg.channel, kind, to, leg.content, is_ad)
            except InvalidField as refusal:
                if _could_never_work(leg, refusal):
                    raise
                skipped.append(SkippedFallback(leg.channel, refusal.field, str(refusal)))
            else:
                usable.append(leg)
        return tuple(usable), tuple(skipped)

    def _check_any_vendor(
        self, channel: Channel, kind: RecipientKind, to: str, content: Content, is_ad: bool
    ) -> None:
        address = self._examples[channel] if kind == "user" else to
        add_opt_out = CHANNELS[channel].add_provider_opt_out
        refusals = []
        for vendor in self._vendors[channel]:
            try:
                sent = add_opt_out(content, self._ads, vendor.name) if is_ad else content
                return vendor.check(channel, address, sent)
            except InvalidField as refusal:
                refusals.append(refusal)
        # A vendor that reaches the recipient has the more useful complaint.
        best = min(
            refusals, key=lambda refusal: (refusal.code == NOT_SET_UP, refusal.field == "to")
        )
        it = "it with an advertisement's label and opt-out" if is_ad else "it"
        raise InvalidField(best.field, f"no {channel} provider can carry {it}: {best}", best.code)


def _could_never_work(leg: FallbackChannel, refusal: InvalidField) -> bool:
    """Whether a fallback would fail with any text. Skipping it would hide a caller's mistake."""
    content = leg.content
    needed = content.alimtalk if CHANNELS[leg.channel].needs_approved_template else content.body
    return needed is None or refusal.code == NOT_SET_UP


def _lane(request: MessageRequest) -> Lane:
    if request.lane is None and len(request.to) > 1:
        raise InvalidField("lane", "is required with several recipients")
    if request.lane == "ad":
        _check_ad(request)
    return request.lane or "realtime"


def _check_ad(request: MessageRequest) -> None:
    if request.ordering_key is not None:
        raise InvalidField("ordering_key", "cannot be given with an advertisement")
    for channel in (request.channel, *request.fallback):
        if not CHANNELS[channel].allows_ads:
            field = "channel" if channel == request.channel else "fallback"
            raise InvalidField(field, f"{CHANNELS[channel].label} may not carry advertisements")


def _check_schedule(request: MessageRequest) -> None:
    if request.send_at is None:
        return
    if request.ordering_key is not None:
        raise InvalidField("ordering_key", "cannot be given with send_at")
    if not datetime.fromtimestamp(1, UTC) < request.send_at <= datetime.now(UTC) + FURTHEST_AHEAD:
        raise InvalidField("send_at", f"must be at most {FURTHEST_AHEAD.days} days ahead")


def _for_recipient(error: InvalidField, index: int) -> InvalidField:
    """A fault found in one recipient's content, which may lie with either."""
    if error.field == "to":
        return InvalidField(f"to[{index}]", str(error), error.code)
    if error.field.startswith("variables"):
        return nested_under(error, f"to[{index}]")
    return InvalidField(error.field, f"{error} (for to[{index}])", error.code) if index else error
