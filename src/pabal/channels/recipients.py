"""How a request names a recipient, and the one spelling of each kind of address."""

from typing import TypeVar, get_args

from pabal.channels.addresses import email_address, phone_number
from pabal.domain.messages import (
    DEFAULT_APP,
    Channel,
    DeviceKind,
    InvalidField,
    RecipientKind,
)
from pabal.infra.request_fields import Label, RequestBody
from pabal.providers.registry import PUSH_TYPES
from pabal.settings import Settings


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


Kind = TypeVar("Kind", bound=str)


_DEVICE_KINDS: tuple[DeviceKind, ...] = get_args(DeviceKind)


_RECIPIENT_KINDS: tuple[RecipientKind, ...] = get_args(RecipientKind)


ADDRESSED_BY: dict[Channel, tuple[RecipientKind, ...]] = {
    "push": ("fcm", "apns"),
    "sms": ("phone",),
    "alimtalk": ("phone",),
    "email": ("email",),
}


def named_recipient(to: Party) -> tuple[RecipientKind, str]:
    return _only_one(_RECIPIENT_KINDS, (to.user, to.fcm, to.apns, to.phone, to.email))


def _only_one(kinds: tuple[Kind, ...], values: tuple[str | None, ...]) -> tuple[Kind, str]:
    if values.count(None) == len(values) - 1:
        for place, value in enumerate(values):
            if value is not None:
                return kinds[place], value
    raise InvalidField("", f"needs exactly one of {', '.join(kinds)}")


class RecipientParser:
    """Validates apps and addresses, and gives each address one spelling. Raises `InvalidField`."""

    def __init__(self, settings: Settings) -> None:
        self._region = settings.region
        self._apps = {DEFAULT_APP, *(table.app for *_, table in settings.push_providers)}

    def device(self, request: DeviceRequest) -> tuple[DeviceKind, str]:
        self.check_app(request.app)
        kind, token = _only_one(_DEVICE_KINDS, (request.fcm, request.apns))
        return kind, self.address(kind, token)

    def party(self, to: Party) -> tuple[RecipientKind, str]:
        kind, text = named_recipient(to)
        return kind, self.address(kind, text)

    def check_app(self, app: str) -> None:
        if app not in self._apps:
            raise InvalidField("app", f"no push provider serves the app {app!r}", "unknown_app")

    def address(self, kind: RecipientKind, text: str) -> str:
        """In its one canonical spelling."""
        try:
            match kind:
                case "user":
                    return text
                case "phone":
                    return phone_number(text, self._region)
                case "email":
                    return email_address(text)
                case _:
                    return PUSH_TYPES[kind].adapter.check_address(text)
        except ValueError as error:
            raise InvalidField(kind, str(error)) from None
