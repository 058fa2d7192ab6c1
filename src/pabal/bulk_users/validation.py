"""Checks each item of an import by the rules of the single-user routes. No I/O."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from msgspec import UNSET, Struct

from pabal.bulk_users.rules import DeviceState
from pabal.bulk_users.views import ImportedConsent, UserRecord
from pabal.categories.preference_api import checked_choices
from pabal.categories.rules import CategoryDefinition, Choices
from pabal.channels.recipients import RecipientParser
from pabal.consent.api import addressed_subject, past_time
from pabal.consent.rules import ConsentLevel, ConsentStatement, ConsentSubject
from pabal.domain.messages import DeviceKind, InvalidField
from pabal.infra.field_errors import nested_under
from pabal.users.api import checked_changes


class DeviceClaim(Struct, frozen=True, gc=False):
    """An import's statement that a device belonged to a user at some time."""

    kind: DeviceKind
    state: DeviceState
    is_dated: bool
    """Whether its time is that of a real registration, and not just the date of the list."""


class CheckedUser(Struct, frozen=True, gc=False):
    index: int
    user: str
    changes: dict[str, Any]
    devices: list[DeviceClaim]
    consents: list[tuple[ConsentSubject, ConsentStatement]]
    choices: Choices | None
    as_of: float

    def predates(self, time: float) -> bool:
        """Say whether its list was made, or a consent to ads in it was given, before a time."""
        return self.as_of < time or any(said.ads and said.at < time for _, said in self.consents)


class RecordChecker:
    """Checks the records of one app. Raises `InvalidField`."""

    def __init__(
        self,
        app: str,
        recipients: RecipientParser,
        categories: Mapping[str, CategoryDefinition],
        as_of: float,
        now: float,
    ) -> None:
        self._app = app
        self._recipients = recipients
        self._categories = categories
        self._as_of, self._now = as_of, now

    def check(self, index: int, record: UserRecord) -> CheckedUser:
        changes = checked_changes(record, self._recipients)
        consents: list[tuple[ConsentSubject, ConsentStatement]] = []
        try:
            for given in record.consents:
                consents.append(self._consent(record.user, given))
        except InvalidField as error:
            raise nested_under(error, f"consents[{len(consents)}]") from None
        devices, choices = self._devices(record), self._choices(record)
        return CheckedUser(index, record.user, changes, devices, consents, choices, self._as_of)

    def _devices(self, record: UserRecord) -> list[DeviceClaim]:
        claims: list[DeviceClaim] = []
        try:
            for device in record.devices:
                kind, token, provider = self._recipients.device(self._app, device)
                state = DeviceState(record.user, token, provider, self._time(device.registered_at))
                claims.append(DeviceClaim(kind, state, device.registered_at is not None))
        except InvalidField as error:
            raise nested_under(error, f"devices[{len(claims)}]") from None
        return claims

    def _time(self, registered_at: datetime | None) -> float:
        if registered_at is None:
            return self._as_of
        return past_time(registered_at, self._now, "registered_at")

    def _consent(
        self, user: str, given: ImportedConsent
    ) -> tuple[ConsentSubject, ConsentStatement]:
        if given.to is None:
            subject = ConsentSubject(self._app, given.channel, "user", user)
        else:
            subject = addressed_subject(self._recipients, self._app, given.channel, given.to)
        answer, at = ConsentLevel.of(given.ads, given.night), past_time(given.at, self._now)
        return subject, ConsentStatement(answer, at, given.source or "import")

    def _choices(self, record: UserRecord) -> Choices | None:
        if record.preferences is UNSET:
            return None
        try:
            return checked_choices(self._app, record.preferences.categories, self._categories)
        except InvalidField as error:
            raise nested_under(error, "preferences") from None
