"""/v1/demo: breaks and heals the simulated vendors, and shows what they delivered.

Only `pabal demo` serves these routes.
"""

from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from heapq import nlargest
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from pabal.cli.demo_data import CUSTOMERS, DemoUser
from pabal.domain.messages import Carrier, InvalidField
from pabal.framework.http.endpoints import Call, Endpoint
from pabal.framework.http.problems import Problem
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.infra.request_fields import RequestBody
from pabal.infra.times import utc_datetime
from pabal.simulator import Simulators, faults
from pabal.simulator.numbers import carrier_of
from pabal.simulator.record import Received
from pabal.simulator.server import Simulator

FaultName = Literal["outage", "throttle", "hang", "refuse", "fail_delivery", "never_report"]
_TextFault = faults.Refuse | faults.FailDelivery | faults.NeverReport
_Faults = Mapping[FaultName, faults.PushFault | _TextFault]

_SHOWN_MESSAGES = 5
_PHONE_QUERY = {"to": "A user id, phone number or email address. Three users if left out."}
_HTTP_FAULTS: _Faults = {
    "outage": faults.Answer(503),
    "throttle": faults.Throttle(),
    "hang": faults.Hang(),
}
_RECEIPT_FAULTS: _Faults = {
    "fail_delivery": faults.FailDelivery(),
    "never_report": faults.NeverReport(),
}


class DemoFault(RequestBody, frozen=True):
    """A fault for every recipient, or only for those on one carrier."""

    fault: FaultName
    carrier: Carrier | None = None


class DemoVendor(Struct):
    """A simulated vendor, its totals since the start, and the fault that it was given."""

    name: str
    received: int
    accepted: int
    faults: list[FaultName]
    carrier_faults: list[FaultName]
    active: DemoFault | None


class DemoVendors(Struct):
    items: list[DemoVendor]


class DeliveredMessage(Struct):
    """A message as it appeared on a simulated device."""

    at: datetime
    vendor: str
    type: str
    title: str | None
    body: str | None


class SimulatedPhone(Struct):
    """The latest messages that reached a user's devices and mailbox, or one address."""

    user: str | None
    name: str
    phone: str | None
    carrier: Carrier | None
    messages: list[DeliveredMessage]


class SimulatedPhones(Struct):
    items: list[SimulatedPhone]


class DemoRoutes(RouteGroup):
    """The controls of the demo's simulators, by the names of their providers."""

    def __init__(self, vendors: Simulators, users: list[DemoUser], wiring: Wiring) -> None:
        super().__init__(wiring)
        self._users = {user.id: user for user in users}
        self._active: dict[str, DemoFault] = {}
        text_faults = {**_HTTP_FAULTS, **_RECEIPT_FAULTS}
        self._vendors: dict[str, tuple[Simulator, _Faults]] = {
            "solapi": (vendors.solapi, text_faults | {"refuse": faults.Refuse("1024")}),
            "nhn": (vendors.nhn, text_faults | {"refuse": faults.Refuse("-2021")}),
            "android": (vendors.fcm, _HTTP_FAULTS),
            "ios": (vendors.apns, _HTTP_FAULTS),
            "web": (vendors.webpush, _HTTP_FAULTS),
            "mail": (vendors.smtp, {"outage": faults.Answer(451), "hang": faults.Hang()}),
        }

    def endpoints(self) -> list[Endpoint]:
        every, phones = "/v1/demo/vendors", "/v1/demo/phones"
        fault, shown = f"{every}/{{name}}/fault", SimulatedPhones
        return [
            Endpoint("GET", every, self.list_vendors, "admin", 200, None, DemoVendors),
            Endpoint("PUT", fault, self.break_vendor, "admin", 204, DemoFault),
            Endpoint("DELETE", fault, self.heal_vendor, "admin", 204),
            Endpoint("GET", phones, self.get_phones, "admin", 200, None, shown, query=_PHONE_QUERY),
        ]

    async def list_vendors(self, _: Call) -> DemoVendors:
        """List the simulated vendors, with the faults that each can be given."""
        return DemoVendors(
            [
                DemoVendor(
                    name,
                    simulator.counts.received,
                    simulator.counts.accepted,
                    list(offered),
                    _carrier_faults(offered),
                    self._active.get(name),
                )
                for name, (simulator, offered) in self._vendors.items()
            ]
        )

    async def break_vendor(self, call: Call) -> None:
        """Give a vendor a fault, in place of any that it has."""
        given: DemoFault = call.body
        name = self._vendor_name(call)
        simulator, offered = self._vendors[name]
        if given.fault not in offered:
            raise InvalidField("fault", f"must be one of {', '.join(offered)} for this vendor")
        if given.carrier and given.fault not in _carrier_faults(offered):
            raise InvalidField("carrier", "does not go with a fault that affects whole requests")
        simulator.heal()
        simulator.inject(replace(offered[given.fault], carrier=given.carrier))
        self._active[name] = given

    async def heal_vendor(self, call: Call) -> None:
        """End a vendor's fault."""
        name = self._vendor_name(call)
        self._vendors[name][0].heal()
        self._active.pop(name, None)

    async def get_phones(self, call: Call) -> SimulatedPhones:
        """Show the latest messages that were delivered, from the simulators' own records."""
        to = call.request.query_params.get("to")
        shown = [to] if to else [user for user in self._users if user not in CUSTOMERS]
        return SimulatedPhones(list(map(self._phone_of, shown)))

    def _vendor_name(self, call: Call) -> str:
        name: str = call.request.path_params["name"]
        if name not in self._vendors:
            raise Problem(404, "not_found", "There is no such simulated vendor.", "name")
        return name

    def _phone_of(self, to: str) -> SimulatedPhone:
        if user := self._users.get(to):
            # Every browser is listed by its endpoint's last segment.
            tokens = [
                token if isinstance(token, str) else token["endpoint"].rpartition("/")[2]
                for token in user.devices.values()
            ]
            latest = self._latest({user.phone, user.email, *tokens})
            return SimulatedPhone(user.id, user.name, user.phone, carrier_of(user.phone), latest)
        if "@" in to:
            email = self.recipients.address("email", to)
            return SimulatedPhone(None, email, None, None, self._latest({email}))
        phone = self.recipients.address("phone", to)
        return SimulatedPhone(None, phone, None, carrier_of(phone), self._latest({phone}))

    def _latest(self, addresses: Collection[str]) -> list[DeliveredMessage]:
        return nlargest(_SHOWN_MESSAGES, self._delivered_to(addresses), key=lambda each: each.at)

    def _delivered_to(self, addresses: Collection[str]) -> Iterator[DeliveredMessage]:
        for name, (simulator, _) in self._vendors.items():
            for received in simulator.received:
                if received.token in addresses and (shown := _as_shown(received)):
                    yield DeliveredMessage(utc_datetime(received.at), name, *shown)


def _carrier_faults(offered: _Faults) -> list[FaultName]:
    return [name for name, fault in offered.items() if isinstance(fault, _TextFault)]


def _as_shown(received: Received) -> tuple[str, str | None, str | None] | None:
    """Return a message's type, title and body, or None if it did not reach the device."""
    if content := received.content:
        return (content.type, content.subject, content.text) if content.delivered else None
    if not received.accepted:
        return None
    match received.payload:  # As FCM, APNs and Web Push carry it.
        case {"message": {"notification": alert}} | {"aps": {"alert": dict(alert)}} | dict(alert):
            return "PUSH", alert.get("title"), alert.get("body")
    return None
