"""How a request names a recipient or a device, and the parser that validates them."""

from operator import attrgetter
from typing import TypeVar, get_args

from pabal.channels.registry import ADDRESS_KINDS
from pabal.domain.messages import DEFAULT_APP, DeviceKind, InvalidField, RecipientKind
from pabal.infra.request_fields import Label, RequestBody
from pabal.settings import Settings

Kind = TypeVar("Kind", bound=str)

_DEVICE_FIELDS: tuple[DeviceKind, ...] = get_args(DeviceKind)
_RECIPIENT_FIELDS: tuple[RecipientKind, ...] = get_args(RecipientKind)
_device_values = attrgetter(*_DEVICE_FIELDS)
_recipient_values = attrgetter(*_RECIPIENT_FIELDS)


class Party(RequestBody, frozen=True):
    """Exactly one of `user`, `fcm`, `apns`, `phone` and `email`."""

    user: Label | None = None
    fcm: str | None = None
    apns: str | None = None
    phone: str | None = None
    email: str | None = None


class DeviceRequest(RequestBody, frozen=True):
    """Exactly one of `fcm` and `apns`."""

    fcm: str | None = None
    apns: str | None = None
    app: Label = DEFAULT_APP


class RecipientParser:
    """Validates apps and addresses, and gives each address one spelling. Raises `InvalidField`."""

    def __init__(self, settings: Settings) -> None:
        self._region = settings.region
        self._apps = settings.apps

    def device(self, request: DeviceRequest) -> tuple[DeviceKind, str]:
        """Return the kind of device that a request names, and its canonical token."""
        self.check_app(request.app)
        kind, token = _only_one(_DEVICE_FIELDS, _device_values(request))
        return kind, self.address(kind, token)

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


def _only_one(kinds: tuple[Kind, ...], values: tuple[str | None, ...]) -> tuple[Kind, str]:
    if values.count(None) == len(values) - 1:
        for place, value in enumerate(values):
            if value is not None:
                return kinds[place], value
    raise InvalidField("", f"needs exactly one of {', '.join(kinds)}")
