"""The request and response bodies of the bulk user API."""

from datetime import datetime
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType

from pabal.categories.preference_api import PreferenceChoices
from pabal.channels.recipients import DeviceFields, Party
from pabal.consent.rules import AdChannel
from pabal.domain.messages import Carrier
from pabal.infra.request_fields import Label, RequestBody
from pabal.users.api import ProfileChanges
from pabal.users.device_store import MAX_DEVICES
from pabal.users.rules import Attributes

MAX_ITEMS = 10_000
_MAX_CONSENTS = 2 * MAX_DEVICES

Moment = Annotated[datetime, Meta(tz=True)]


class ImportedDevice(DeviceFields, frozen=True):
    """A device, with when the app last registered it if that is known."""

    registered_at: Moment | None = None


class ImportedConsent(RequestBody, frozen=True):
    """What the user said about advertisements, and when."""

    channel: AdChannel
    ads: bool
    at: Moment
    night: bool = False
    source: Label | None = None
    to: Annotated[Party, Meta(description="An address, if it was said for that.")] | None = None


class ImportedPreferences(RequestBody, frozen=True):
    categories: PreferenceChoices


class UserRecord(ProfileChanges, frozen=True, kw_only=True):
    """One user, as imported and exported. What is left out stays as it is."""

    user: Label
    devices: Annotated[list[ImportedDevice], Meta(max_length=MAX_DEVICES)] = []
    consents: Annotated[list[ImportedConsent], Meta(max_length=_MAX_CONSENTS)] = []
    preferences: ImportedPreferences | UnsetType = UNSET


class UserImportOptions(RequestBody, frozen=True, kw_only=True):
    app: Label | None = None
    as_of: (
        Annotated[Moment, Meta(description="When the list was made; now if left out.")] | None
    ) = None


class UserImportRequest(UserImportOptions, frozen=True, kw_only=True):
    items: Annotated[list[UserRecord], Meta(min_length=1, max_length=MAX_ITEMS)]


class RejectedItem(Struct, frozen=True):
    index: Annotated[int, Meta(description="Its place in `items`, from 0.")]
    field: str
    detail: str
    code: str


class UserImportResult(Struct):
    received: int
    imported: int
    rejected: Annotated[list[RejectedItem], Meta(description="Nothing of these was stored.")]


class ListedUser(Struct):
    user: str
    phone: str | None
    email: str | None
    time_zone: str | None
    carrier: Carrier | None
    locale: str | None
    attributes: Attributes


class UserList(Struct):
    """A page may be short or empty before the end. Read on until `next` is null."""

    items: list[ListedUser]
    next: str | None


class UserExportPage(Struct):
    """A page may be short or empty before the end. Read on until `next` is null."""

    items: list[UserRecord]
    next: str | None
