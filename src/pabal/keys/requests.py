"""Validates a request for a new key, from the API or the command line, and fills in defaults."""

import re
from typing import Annotated

from msgspec import Meta, field

from pabal.channels.recipients import RecipientParser
from pabal.domain.messages import DEFAULT_APP, Channel, InvalidField, Lane, RecipientKind
from pabal.domain.subscriptions import split_endpoint
from pabal.infra.request_fields import Label, RequestBody
from pabal.keys.rules import Budget, KeyName, Limits, Rate, Scope, Share

MAX_APPS, MAX_ONLY_TO = 100, 100

_looks_like_phone = re.compile(r"[+(\d][\d\s().-]{1,24}").fullmatch
_looks_like_apns_token = re.compile(r"[0-9a-fA-F\s<>]{64,}").fullmatch


class KeyRequest(RequestBody, frozen=True):
    """The key to create. Except for `apps`, a limit that is left out does not apply."""

    name: KeyName
    scopes: Annotated[frozenset[Scope], Meta(min_length=1)] = field(
        default_factory=lambda: frozenset({"send"})
    )
    channels: Annotated[frozenset[Channel], Meta(min_length=1)] | None = None
    lanes: Annotated[frozenset[Lane], Meta(min_length=1)] | None = None
    rate: Rate | None = None
    apps: (
        Annotated[
            frozenset[Label],
            Meta(min_length=1, max_length=MAX_APPS, description="`default` alone if left out."),
        ]
        | None
    ) = None
    all_apps: bool = False
    test: Annotated[bool, Meta(description="Its messages reach no vendor.")] = False
    only_to: (
        Annotated[
            frozenset[str],
            Meta(
                min_length=1,
                max_length=MAX_ONLY_TO,
                description="The phone numbers, email addresses and device tokens it may reach.",
            ),
        ]
        | None
    ) = None
    budget: Budget | None = None
    countries: (
        Annotated[
            frozenset[str], Meta(min_length=1, description="Where its texts may go, such as `KR`.")
        ]
        | None
    ) = None
    share: Share | None = None


def limits_of(request: KeyRequest, recipients: RecipientParser) -> Limits:
    """Return the limits to store for a new key. Raises `InvalidField`."""
    if request.test and "admin" in request.scopes:
        raise InvalidField("test", "an admin key controls real traffic, so it cannot be a test key")
    return Limits(
        channels=request.channels,
        lanes=request.lanes,
        rate=request.rate,
        apps=_apps(request, recipients),
        all_apps=request.all_apps,
        test=request.test,
        only_to=request.only_to and frozenset(_address(a, recipients) for a in request.only_to),
        budget=request.budget,
        countries=request.countries and frozenset(map(_country, request.countries)),
        share=request.share,
    )


def _apps(request: KeyRequest, recipients: RecipientParser) -> frozenset[str] | None:
    if request.apps is None:
        return None if request.all_apps or "admin" in request.scopes else frozenset({DEFAULT_APP})
    if request.all_apps:
        raise InvalidField("apps", "name some apps or allow all of them, not both")
    if "admin" in request.scopes:
        raise InvalidField("apps", "an admin key can create keys, so it reaches every app")
    for app in request.apps:
        try:
            recipients.check_app(app)
        except InvalidField as error:
            raise InvalidField("apps", str(error), error.code) from None
    return request.apps


def _address(text: str, recipients: RecipientParser) -> str:
    """Return the canonical spelling of an address, whose kind is told from its form."""
    if split_endpoint(text):  # A Web Push subscription is known by its endpoint.
        return text
    kind: RecipientKind = "fcm"
    if "@" in text:
        kind = "email"
    elif _looks_like_phone(text.strip()):
        kind = "phone"
    elif _looks_like_apns_token(text):
        kind = "apns"
    try:
        return recipients.address(kind, text)
    except InvalidField as error:
        raise InvalidField("only_to", str(error)) from None


def _country(text: str) -> str:
    from phonenumbers import SUPPORTED_REGIONS  # Slow to import, and seldom needed.

    if text.upper() not in SUPPORTED_REGIONS:
        raise InvalidField("countries", f"{text!r} is not a two-letter country code such as KR")
    return text.upper()
