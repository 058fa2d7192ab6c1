"""Reads everything that an import could set about some users."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import UNSET
from msgspec.structs import asdict

from pabal.audiences.store import AudienceMember
from pabal.bulk_users.views import ImportedConsent, ImportedDevice, ImportedPreferences, UserRecord
from pabal.categories.preference_store import PreferenceStore
from pabal.categories.rules import CategoryDefinition, in_force
from pabal.channels.recipients import Party
from pabal.consent.rules import AD_CHANNELS, ConsentStatement, ConsentSubject
from pabal.consent.store import ConsentStore, digest_of
from pabal.infra.sql.database import Database, Workload
from pabal.infra.times import utc_datetime
from pabal.users.device_store import DeviceStore, RegisteredDevice


class UserExportStore:
    def __init__(self, database: Database) -> None:
        self._devices = DeviceStore(database, Workload.SLOW_READS)
        self._consents = ConsentStore(database)
        self._preferences = PreferenceStore(database)

    async def records(
        self,
        app: str,
        members: Sequence[AudienceMember],
        categories: Mapping[str, CategoryDefinition],
    ) -> list[UserRecord]:
        """Return each member with their devices, preferences and consent.

        That includes what was said for their addresses, such as an opt-out by phone.
        """
        wanted = [(app, member.user) for member in members]
        devices = await self._devices.of_users(wanted)
        preferences = await self._preferences.of_users(wanted)
        subjects = [
            {digest_of(s): s for s in _subjects_of(app, member, devices[app, member.user])}
            for member in members
        ]
        said = await self._consents.in_force([key for some in subjects for key in some])
        records = []
        for member, own in zip(members, subjects, strict=True):
            choices = in_force(preferences.get((app, member.user), {}), categories)
            records.append(
                UserRecord(
                    user=member.user,
                    **{name: value for name, value in asdict(member.profile).items() if value},
                    devices=list(map(_device, devices[app, member.user])),
                    consents=[_consent(own[key], said[key]) for key in own if key in said],
                    preferences=ImportedPreferences(choices) if choices else UNSET,
                )
            )
        return records


def _subjects_of(
    app: str, member: AudienceMember, devices: list[RegisteredDevice]
) -> Iterator[ConsentSubject]:
    for channel in AD_CHANNELS:
        yield ConsentSubject(app, channel, "user", member.user)
    for address in filter(None, (member.profile.phone, member.profile.email)):
        yield ConsentSubject.of_address(app, address)
    for device in devices:
        yield ConsentSubject(app, "push", device.kind, device.token)


def _device(device: RegisteredDevice) -> ImportedDevice:
    given: dict[str, Any] = {device.kind: device.token, "provider": device.provider}
    return ImportedDevice(**given, registered_at=utc_datetime(device.registered_at))


def _consent(subject: ConsentSubject, said: ConsentStatement) -> ImportedConsent:
    to = None if subject.kind == "user" else Party(**{subject.kind: subject.to})
    at = utc_datetime(said.at)
    return ImportedConsent(subject.channel, said.ads, at, said.night, said.source, to)
