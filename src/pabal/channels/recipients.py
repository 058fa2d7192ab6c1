"""How a request names a recipient or a device, and the parser that validates them."""

from operator import attrgetter
from typing import Annotated, NamedTuple, TypeVar, get_args

from msgspec import Meta

from pabal.channels.registry import ADDRESS_KINDS
from pabal.channels.webpush import BrowserSubscription, subscription_text
from pabal.domain.messages import DEFAULT_APP, DeviceKind, InvalidField, RecipientKind
from pabal.infra.request_fields import Label, RequestBody
from pabal.settings import Settings

Kind = TypeVar("Kind", bound=str)
ProviderName = Annotated[
    Label, Meta(description="The token's push provider, if the app has several of its kind.")
]

_DEVICE_FIELDS: tuple[DeviceKind, ...] = get_args(DeviceKind)
_RECIPIENT_FIELDS: tuple[RecipientKind, ...] = get_args(RecipientKind)
_device_values = attrgetter(*_DEVICE_FIELDS)
_recipient_values = attrgetter(*_RECIPIENT_FIELDS)


class Party(RequestBody, frozen=True):
    """Exactly one of `user`, `fcm`, `apns`, `webpush`, `phone` and `email`."""

    user: Label | None = None
    fcm: str | None = None
    apns: str | None = None
    phone: str | None = None
    email: str | None = None
    webpush: BrowserSubscription | str | None = None


class DeviceFields(RequestBody, frozen=True):
    """Exactly one of `fcm`, `apns` and `webpush`."""

    fcm: str | None = None
    apns: str | None = None
    webpush: BrowserSubscription | str | None = None
    provider: ProviderName | None = None


class DeviceRequest(DeviceFields, frozen=True):
    """Exactly one of `fcm`, `apns` and `webpush`."""

    app: Label = DEFAULT_APP


class ValidDevice(NamedTuple):
    """A device that may be registered. `provider` is None unless the request named one."""

    kind: DeviceKind
    token: str
    provider: str | None


class RecipientParser:
    """Validates apps and addresses, and gives each address one spelling. Raises `InvalidField`."""

    def __init__(self, settings: Settings) -> None:
        self._region = settings.region
        self._apps = settings.apps
        self._push_routes = settings.push_routes
        self._push_providers = {entry.name: entry for entry in settings.push_providers}

    def device(self, app: str, given: DeviceFields) -> ValidDevice:
        """Validate a device that is to be registered in an app."""
        kind, token = self.device_token(app, given)
        # A token may be registered before its provider is set up. A subscription may not, since
        # the provider says which hosts are allowed.
        if given.provider or kind == "webpush":
            self.push_route(app, kind, token, given.provider)
        return ValidDevice(kind, token, given.provider)

    def device_token(self, app: str, given: DeviceFields) -> tuple[DeviceKind, str]:
        """Return a device's kind and canonical token, whether or not any provider allows it."""
        self.check_app(app)
        kind, token = _only_one(_DEVICE_FIELDS, _device_values(given))
        return kind, self.address(kind, token)

    def push_route(self, app: str, kind: RecipientKind, token: str, named: str | None) -> str:
        """Return the provider for a canonical token: the one named, or else the app's default."""
        route = self._push_routes.choose(app, kind, named)
        if route is None:
            raise InvalidField(kind, f"the app has no {kind} provider", "no_provider")
        if named and named != route:
            names = ", ".join(self._push_routes.providers(app, kind))
            reason = f"must be one of the app's {kind} providers: {names}"
            raise InvalidField("provider", reason, "no_provider")
        _, adapter, settings = self._push_providers[route]
        adapter.check_token(settings, token)
        return route

    def party(self, to: Party) -> tuple[RecipientKind, str]:
        """Return the kind of recipient that a request names, and its user id or address."""
        kind, text = named_recipient(to)
        return kind, self.address(kind, text)

    def check_app(self, app: str) -> None:
        """Refuse an app that the settings do not know."""
        if app not in self._apps:
            reason = f"no push provider serves the app {app!r}, and the setting `apps` lacks it"
            raise InvalidField("app", reason, "unknown_app")

    def address(self, kind: RecipientKind, text: str) -> str:
        """Return an address in its canonical spelling. A user id is returned as it is."""
        if kind == "user":
            return text
        try:
            return ADDRESS_KINDS[kind].canonical(text, self._region)
        except ValueError as error:
            raise InvalidField(kind, str(error)) from None


def named_recipient(to: Party) -> tuple[RecipientKind, str]:
    """Return the one field that is set, and its text as typed. Raises `InvalidField`."""
    return _only_one(_RECIPIENT_FIELDS, _recipient_values(to))


def _only_one(
    kinds: tuple[Kind, ...], values: tuple[BrowserSubscription | str | None, ...]
) -> tuple[Kind, str]:
    if values.count(None) == len(values) - 1:
        for place, value in enumerate(values):
            if value is not None:
                return kinds[place], subscription_text(value)
    raise InvalidField("", f"needs exactly one of {', '.join(kinds)}")
