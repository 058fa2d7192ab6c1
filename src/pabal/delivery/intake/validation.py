"""Validates a whole request and renders its content, before anything is enqueued. No I/O."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from copy import copy
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from pabal.channels.ads import NOT_SET_UP
from pabal.channels.recipients import (
    RecipientParser,
    named_recipient,
)
from pabal.channels.registry import ADDRESS_KINDS, CHANNELS, DEVICE_KINDS, FALLBACKS, channels_for
from pabal.consent.ad_settings import ad_wording
from pabal.delivery.intake.contents import content_of, texts_of, urls_of
from pabal.delivery.intake.email_fields import email_fields_of
from pabal.delivery.intake.requests import MAX_RECIPIENTS, MessageRequest, Recipient
from pabal.domain.events import SkippedFallback
from pabal.domain.messages import (
    BUILT_IN_CHANNELS,
    Carrier,
    Channel,
    Content,
    DigestPart,
    FallbackChannel,
    InvalidField,
    Lane,
    RecipientKind,
)
from pabal.infra.field_errors import nested_under
from pabal.providers.vendor import Vendor
from pabal.settings import Settings
from pabal.settings.model import PushEntry
from pabal.templates.budget import RenderBudget
from pabal.templates.cache import TemplateRef
from pabal.templates.locales import LocaleSettings
from pabal.templates.rendering import TemplateDraft, draft_of
from pabal.templates.rules import TemplateContent
from pabal.users.rules import UserProfile

MAX_FILLED_BYTES = 32 * 1024 * 1024
FURTHEST_AHEAD = timedelta(days=30)
Templates = Mapping[TemplateRef, TemplateContent]
Profiles = Mapping[tuple[str, str], UserProfile]
"""By app and user."""

_REACHED_BY = {kind: channels_for(kind) for kind in ADDRESS_KINDS}


class Target(Struct, frozen=True, gc=False):
    """One recipient of a valid request, with its canonical address and its own content."""

    kind: RecipientKind
    to: str
    route: str
    """Unused for a user, whose addresses are looked up later."""
    carrier: Carrier | None
    content: Content
    fallback: tuple[FallbackChannel, ...]
    skipped_fallbacks: tuple[SkippedFallback, ...] = ()
    digest: DigestPart | None = None


class ValidRequest(Struct, frozen=True):
    """A request that can be sent. `size` is the bytes of content for all its recipients."""

    request: MessageRequest
    lane: Lane
    targets: list[Target]
    size: int


class _Rendered(Struct, frozen=True, gc=False):
    """One recipient's content on the first channel and on each fallback, and its size."""

    content: Content
    fallback: tuple[FallbackChannel, ...]
    size: int


class _RenderedCache:
    """What one request has rendered, so that recipients with equal content share one object."""

    __slots__ = ("_by_text", "common")

    def __init__(self) -> None:
        self.common: dict[tuple[RecipientKind, LocaleSettings], _Rendered] = {}
        """For recipients who have no variables of their own."""
        self._by_text: dict[tuple[str | None, ...], _Rendered] = {}

    def deduplicated(self, rendered: _Rendered) -> _Rendered:
        """Return an earlier rendering that equals this one, or else this one."""
        content = rendered.content
        key = content.title, content.body, content.html, content.link
        earlier = self._by_text.setdefault(key, rendered)
        return earlier if earlier is rendered or earlier == rendered else rendered


class Validator:
    """Checks requests against the settings and the providers' limits. Raises `InvalidField`."""

    def __init__(self, settings: Settings, vendors: Mapping[str, Vendor[Any]]) -> None:
        self._max_ttl = settings.topics.retention
        self._region = settings.region
        self._recipients = RecipientParser(settings)
        self._unknown_reader = LocaleSettings.default(settings)
        self._ads = ad_wording(settings)
        self._push_providers: dict[str, dict[str, PushEntry]] = {app: {} for app in settings.apps}
        """By app, one for each kind of device. Those of one kind take the same content."""
        for entry in settings.push_providers:
            self._push_providers[entry.settings.app][entry.adapter.device_kind] = entry
        self._vendors: dict[Channel, list[Vendor[Any]]] = {
            channel: [vendors[name] for name in names]
            for channel, names in settings.channels.items()
        } | {channel: [] for channel in BUILT_IN_CHANNELS}
        self._examples = {name: CHANNELS[name].example_address(self._region) for name in CHANNELS}
        self._is_accepted = False

    def for_accepted(self) -> "Validator":
        """Return a copy that only renders, for canonical addresses and texts that have passed."""
        renderer = copy(self)
        renderer._is_accepted = True
        return renderer

    def message(self, request: MessageRequest, templates: Templates) -> ValidRequest:
        """Validate one request at once, with no user's profile. See also `RequestPreparer`."""
        valid: list[ValidRequest] = []
        for _ in self.steps([request], templates, {}, valid):
            pass
        return valid[0]

    def steps(
        self,
        requests: Sequence[MessageRequest],
        templates: Templates,
        profiles: Profiles,
        valid: list[ValidRequest],
        is_batch: bool = False,
    ) -> Iterator[int]:
        """Validate requests that share the limits on recipients and content, and add to `valid`.

        Before each rendering of Liquid it yields the bytes of content so far, so that the caller
        can pause.
        """
        if is_batch and (count := sum(len(request.to) for request in requests)) > MAX_RECIPIENTS:
            reason = f"has {count:,} recipients in all; the limit is {MAX_RECIPIENTS:,}"
            raise InvalidField("messages", reason, "too_many_recipients")
        size, budget = 0, RenderBudget()
        try:
            for request in requests:
                one = yield from self._validate(request, templates, profiles, budget, size)
                valid.append(one)
                size += one.size
        except InvalidField as error:
            raise (nested_under(error, f"messages[{len(valid)}]") if is_batch else error) from None

    def _validate(
        self,
        request: MessageRequest,
        templates: Templates,
        profiles: Profiles,
        budget: RenderBudget,
        earlier_size: int,
    ) -> Generator[int, None, ValidRequest]:
        self._check_channels(request)
        lane = _lane(request)
        if request.ttl and request.ttl > self._max_ttl:
            raise InvalidField("ttl", f"is over {self._max_ttl:,} s, the retention of the log")
        _check_schedule(request)
        texts = texts_of(request, templates)
        email_fields = email_fields_of(request, texts)
        to_devices = CHANNELS[request.channel].to_devices
        shared = request.variables
        if request.template and shared is None:
            shared = {}
        is_localized = request.template is not None and texts.depends_on_reader
        urls, reader = urls_of(request), self._unknown_reader
        targets: list[Target] = []
        cache = _RenderedCache()
        rendered: _Rendered | None
        size, room = 0, MAX_FILLED_BYTES - earlier_size
        for index, recipient in enumerate(request.to):
            try:
                kind, to, route = self._recipient(request, recipient)
                if is_localized:
                    reader = self._reader(request, recipient, profiles)
            except InvalidField as error:
                raise nested_under(error, f"to[{index}]") from None
            try:
                own = recipient.variables
                if own is not None or not (rendered := cache.common.get((kind, reader))):
                    if texts.syntax:
                        yield earlier_size + size
                    values = shared if own is None else (shared or {}) | own
                    draft = draft_of(texts, values, reader, budget, urls)
                    rendered = cache.deduplicated(self._render(request, draft, kind, email_fields))
                    if own is None:
                        cache.common[kind, reader] = rendered
                if not (to_devices or self._is_accepted):
                    self._check_any_vendor(
                        request.channel, kind, to, rendered.content, lane == "ad"
                    )
                fallbacks, skipped = self._usable_fallbacks(
                    rendered.fallback, kind, to, lane == "ad"
                )
            except InvalidField as error:
                raise _for_recipient(error, index) from None
            targets.append(
                Target(kind, to, route, recipient.carrier, rendered.content, fallbacks, skipped)
            )
            if (size := size + rendered.size) > room:
                reason = f"takes the request over {MAX_FILLED_BYTES:,} bytes of content in all"
                raise InvalidField("to", reason, "payload_too_large")
        return ValidRequest(request, lane, targets, size)

    def _check_channels(self, request: MessageRequest) -> None:
        self._recipients.check_app(request.app)
        channel, spec = request.channel, CHANNELS[request.channel]
        if not (self._push_providers[request.app] if spec.to_devices else channel in self._vendors):
            raise InvalidField("channel", f"no provider sends {channel}", "no_provider")
        if request.fallback != [later for later in FALLBACKS[channel] if later in request.fallback]:
            longest = max(((name, *later) for name, later in FALLBACKS.items()), key=len)
            raise InvalidField("fallback", f"may go from {' to '.join(longest)}, in that order")
        for channel in request.fallback:
            if channel not in self._vendors:
                raise InvalidField("fallback", f"no provider sends {channel}", "no_provider")

    def _recipient(self, request: MessageRequest, to: Recipient) -> tuple[RecipientKind, str, str]:
        """Return a recipient's kind, its canonical address or user id, and its route."""
        kind, text = named_recipient(to)
        if to.carrier and kind != "phone":
            raise InvalidField("carrier", "goes only with phone")
        if to.provider and kind not in DEVICE_KINDS:
            raise InvalidField("provider", f"goes only with {', '.join(DEVICE_KINDS)}")
        if kind == "user":
            return kind, text, request.channel
        for channel in (request.channel, *request.fallback):
            if channel not in _REACHED_BY[kind]:
                raise InvalidField(kind, f"cannot be reached by {channel}")
        address = text if self._is_accepted else self._recipients.address(kind, text)
        if kind not in DEVICE_KINDS:
            return kind, address, request.channel
        return kind, address, self._recipients.push_route(request.app, kind, address, to.provider)

    def _reader(self, request: MessageRequest, to: Recipient, profiles: Profiles) -> LocaleSettings:
        """Return the locale and time zone given with a recipient, or else the user's own."""
        reader = self._unknown_reader
        if to.user and (profile := profiles.get((request.app, to.user))):
            reader = reader.with_reader(profile.locale, profile.time_zone)
        return reader.with_reader(to.locale, to.time_zone)

    def _render(
        self,
        request: MessageRequest,
        draft: TemplateDraft,
        kind: RecipientKind,
        email_fields: Mapping[str, Any],
    ) -> _Rendered:
        content, size = content_of(request, draft, request.channel, self._ads)
        if email_fields:
            content = replace(content, **email_fields)
        if CHANNELS[request.channel].to_devices and not self._is_accepted:
            for device, provider in self._push_providers[request.app].items():
                if kind in (device, "user"):
                    provider.adapter.check_content(content)
        fallbacks = []
        for channel in request.fallback:
            later, more = content_of(request, draft, channel, self._ads)
            fallbacks.append(FallbackChannel(channel, later))
            size += more
        return _Rendered(content, tuple(fallbacks), size)

    def _usable_fallbacks(
        self, fallbacks: tuple[FallbackChannel, ...], kind: RecipientKind, to: str, is_ad: bool
    ) -> tuple[tuple[FallbackChannel, ...], tuple[SkippedFallback, ...]]:
        """Return the fallbacks that can carry this content, and why the others cannot."""
        if not fallbacks:
            return (), ()
        usable, skipped = [], []
        for fallback in fallbacks:
            try:
                self._check_any_vendor(fallback.channel, kind, to, fallback.content, is_ad)
            except InvalidField as refusal:
                if _could_never_work(fallback, refusal):
                    raise
                skipped.append(SkippedFallback(fallback.channel, refusal.field, str(refusal)))
            else:
                usable.append(fallback)
        return tuple(usable), tuple(skipped)

    def _check_any_vendor(
        self, channel: Channel, kind: RecipientKind, to: str, content: Content, is_ad: bool
    ) -> None:
        """Raise the most useful refusal unless one of the channel's providers can carry it."""
        if channel in BUILT_IN_CHANNELS:
            CHANNELS[channel].check_content(content)
            return None
        address = self._examples[channel] if kind == "user" else to
        add_opt_out = CHANNELS[channel].add_provider_opt_out
        refusals = []
        for vendor in self._vendors[channel]:
            try:
                if content.attachments and not vendor.carries_attachments:
                    raise InvalidField("attachments", "it sends no attachments")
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


def _could_never_work(fallback: FallbackChannel, refusal: InvalidField) -> bool:
    """Return whether a fallback would fail with any text.

    Such a fallback refuses the request, since skipping it would hide the caller's mistake.
    """
    content = fallback.content
    needed = (
        content.alimtalk if CHANNELS[fallback.channel].needs_approved_template else content.body
    )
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
    """Return an error found in one recipient's content, with that recipient named in it."""
    if error.field == "to":
        return InvalidField(f"to[{index}]", str(error), error.code)
    if error.field.startswith("variables"):
        return nested_under(error, f"to[{index}]")
    return InvalidField(error.field, f"{error} (for to[{index}])", error.code) if index else error
