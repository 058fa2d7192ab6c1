"""What vendors do wrong. Each fault strikes half of them, so a text always has another way."""

import asyncio
import time

from pabal.simulator import Simulators, faults
from tests.chaos.faults import Fault
from tests.support.guarantees import GuaranteeBroken

_HALVES = [("fcm", "solapi", "smtp"), ("apns", "nhn", "twilio")]
_PUSH = ("fcm", "apns")
_PAGE = "<html><body><h1>Please stand by</h1></body></html>"


class _VendorFault(Fault):
    """The struck push vendor's alert must open, and the other struck vendors' may."""

    rebalances = False
    is_absorbed = False

    def __init__(self, rig):
        super().__init__(rig)
        self.vendors = rig.random.choice(_HALVES)
        self.push = self.vendors[0]
        tables = rig.simulators.providers(*Simulators.ALL)
        self.subjects = {table["type"]: f"vendor:{name}" for name, table in tables.items()}
        self.alerts = () if self.is_absorbed else (self.subjects[self.push],)
        self.may_alert = tuple(self.subjects[vendor] for vendor in self.vendors[1:])

    async def begin(self):
        for vendor in self.vendors:
            for fault in self.faults_of(vendor):
                await self.rig.inject(fault, vendor)

    async def clear(self):
        await self.rig.heal()

    def faults_of(self, vendor):
        return ()

    def spares(self, message):
        return message.kind in _PUSH and message.kind != self.push

    async def repeat(self, fault, times, pause):
        """A fault that ends connections, and so may destroy an answer on its way."""
        for _ in range(times):
            for vendor in self.vendors:
                self.rig.excuses.cuts.append((vendor, time.time()))
                await self.rig.inject(fault, vendor)
                self.rig.excuses.cuts.append((vendor, time.time()))
            await asyncio.sleep(pause)


class Hang(_VendorFault):
    name = "vendors-hang"
    takes = 28

    def faults_of(self, vendor):
        return [faults.Hang(share=0.5, taken=True), faults.Hang()]


class Silence(_VendorFault):
    """Open connections swallow everything. New ones replace them, so no alert is needed."""

    name = "vendors-silent"
    lasts = 6
    is_absorbed = True

    async def begin(self):
        self.may_alert += (self.subjects[self.push],)
        await self.repeat(faults.Silence(), times=1, pause=0)


class Resets(_VendorFault):
    """Half of all streams are reset, and now and then every connection."""

    name = "vendors-reset"
    lasts = 0

    def faults_of(self, vendor):
        return [
            faults.ResetStream(share=0.2),
            faults.ResetStream(share=0.2, taken=True),
            faults.ResetStream(share=0.2, refused=True),
        ]

    async def begin(self):
        await super().begin()
        await self.repeat(faults.DropConnections(), times=2, pause=3)


class GoAway(_VendorFault):
    """Connections are retired all the time. That is routine, so no push alert is right."""

    name = "vendors-go-away"
    lasts = 0
    takes = 10
    is_absorbed = True

    def faults_of(self, vendor):
        return [
            faults.GoAwayAfterReading(share=0.002),
            faults.GoAwayAfterReading(share=0.002, processed=True),
        ]

    async def begin(self):
        await super().begin()
        for vendor in self.vendors * 4:
            await self.rig.inject(faults.GoAway(), vendor)
            await asyncio.sleep(0.5)


class Throttling(_VendorFault):
    name = "vendors-throttle"
    demanded_wait = 3
    takes = 18

    def faults_of(self, vendor):
        return [faults.Throttle(retry_after=self.demanded_wait)]


class Html(_VendorFault):
    """A proxy answers in the vendor's place, whatever the status."""

    name = "vendors-answer-html"

    def faults_of(self, vendor):
        shares = {} if vendor == "smtp" else {403: 0.02, 200: 0.3, 502: 0.5, 503: 1.0}
        return [faults.Answer(status, html=_PAGE, share=share) for status, share in shares.items()]


class ExpiredCredentials(_VendorFault):
    """A push token is renewed with no alert. A text or mail vendor's key stays refused."""

    name = "credentials-expire"
    is_absorbed = True

    async def begin(self):
        self.alerts, self.may_alert = self.may_alert[:1], self.may_alert[1:]
        await super().begin()

    def faults_of(self, vendor):
        return [faults.ExpireCredentials()]


class EveryTokenInvalid(_VendorFault):
    """And every number and mailbox. Users must have all their devices afterwards."""

    name = "every-token-invalid"

    def faults_of(self, vendor):
        answers = {
            "fcm": [faults.Answer(404, "UNREGISTERED")],
            "apns": [faults.Answer(410, "Unregistered"), faults.Answer(400, "BadDeviceToken")],
            "solapi": [faults.Refuse("3032")],
            "nhn": [faults.Refuse("-2019")],
            "twilio": [faults.Refuse("21211")],
            "smtp": [faults.Refuse("550 5.1.1")],
        }
        return [self.rig.random.choice(answers[vendor])]

    async def check(self):
        for person in self.rig.people:
            devices = (await self.rig.call("GET", f"/v1/users/{person.name}/devices"))["items"]
            if len([each for each in devices if not each["suspended_for"]]) < len(person.devices):
                raise GuaranteeBroken(f"{person.name} has lost a device: {devices}")


class FailingReceipts(Fault):
    """A vendor takes texts, and then reports each as lost by the carrier."""

    name = "receipts-fail"
    takes = 45
    alerts = ("vendor:solapi",)
    rebalances = False

    async def begin(self):
        await self.rig.inject(faults.FailDelivery(), "solapi")

    async def clear(self):
        await self.rig.heal()

    def spares(self, message):
        return message.channel == "push" and not message.barred


FAULTS = [
    Hang,
    Silence,
    Resets,
    GoAway,
    Throttling,
    Html,
    ExpiredCredentials,
    EveryTokenInvalid,
    FailingReceipts,
]
