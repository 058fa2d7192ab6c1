"""The users that traffic goes to, and what each has agreed to."""

import asyncio
from datetime import UTC, datetime
from typing import NamedTuple

from tests.support.guarantees import Permission
from tests.support.right_recipient import Ownership
from tests.support.site import apns_token, fcm_token, phone

_CHANNELS = ("push", "sms", "email")
_WITH_DEVICES = 160


class Stance(NamedTuple):
    hour: int
    """Where they live, when the run begins."""
    ads: bool | None
    night: bool = False

    def bars(self, channel):
        """Whether an advertisement must be kept from them. Email knows no quiet hours."""
        return not self.ads or (self.hour < 8 and not self.night and channel != "email")


_STANCES = [
    *[Stance(12, ads=True)] * 6,
    Stance(1, ads=True, night=True),
    Stance(1, ads=True),
    Stance(12, ads=False),
    Stance(12, ads=None),
]


class Person(NamedTuple):
    name: str
    stance: Stance
    time_zone: str
    devices: dict
    phone: str
    email: str

    def tokens(self, channel):
        if channel == "push":
            return tuple(self.devices.values())
        return (self.email if channel == "email" else self.phone,)


class People(list):
    def __init__(self, call):
        super().__init__(map(_person, range(_WITH_DEVICES)))
        self.without_devices = [_person(_WITH_DEVICES + number) for number in range(20)]
        self._call = call
        self.permissions = {
            token: Permission(person.time_zone, person.stance.night)
            for person in self
            for channel in _CHANNELS
            for token in person.tokens(channel)
            if person.stance.ads
        }
        self.ownerships = [
            Ownership(person.name, token)
            for person in self + self.without_devices
            for channel in _CHANNELS
            for token in person.tokens(channel)
        ]

    async def register(self):
        everyone = self + self.without_devices
        for start in range(0, len(everyone), 10):
            await asyncio.gather(*map(self._register, everyone[start : start + 10]))
        now = datetime.now(UTC).isoformat()
        consents = [
            {"to": {"user": name}, "channel": channel, "ads": ads, "night": night, "at": now}
            for name, (_, ads, night), *_ in self
            for channel in _CHANNELS
            if ads is not None
        ]
        await self._call("POST", "/v1/consents/import", {"items": consents})

    async def _register(self, person):
        profile = {"time_zone": person.time_zone, "phone": person.phone, "email": person.email}
        await self._call("PUT", f"/v1/users/{person.name}", profile)
        for kind, token in person.devices.items():
            await self._call("POST", f"/v1/users/{person.name}/devices", {kind: token})


def _person(number):
    stance, name = _STANCES[number % len(_STANCES)], f"user-{number}"
    devices = [("fcm", fcm_token()), ("apns", apns_token())]
    owned = dict([devices[:1], devices[1:], devices][number % 3] if number < _WITH_DEVICES else [])
    return Person(
        name, stance, _zone_where_it_is(stance.hour), owned, phone(), f"{name}@example.com"
    )


def _zone_where_it_is(hour):
    ahead = (hour - datetime.now(UTC).hour + 12) % 24 - 12
    return f"Etc/GMT{-ahead:+}"
