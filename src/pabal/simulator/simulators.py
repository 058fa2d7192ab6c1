"""Every vendor's simulator together, and the settings that point Pabal at them."""

import json
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, ClassVar, Self

from pabal.simulator.alert_service import AlertServiceSimulator
from pabal.simulator.apns import ApnsRules
from pabal.simulator.credentials import BUNDLE_ID, HOST, KEY_ID, TEAM_ID, Credentials
from pabal.simulator.fcm import FcmRules
from pabal.simulator.opsgenie import API_KEY, OpsgenieRules
from pabal.simulator.pagerduty import ROUTING_KEY, PagerDutyRules
from pabal.simulator.record import DEFAULT_KEEP
from pabal.simulator.responder import PushResponder
from pabal.simulator.server import Simulator
from pabal.simulator.texts import nhn, smtp, solapi, twilio
from pabal.simulator.texts.nhn_alimtalk import NhnAlimTalkRules
from pabal.simulator.texts.nhn_sms import NhnSmsRules
from pabal.simulator.texts.responder import TextResponder
from pabal.simulator.texts.server import TextSimulator
from pabal.simulator.webpush import SUBJECT, WebPushRules


class Simulators:
    """Runs every vendor's simulator on loopback, for the length of an `async with` block.

    The certificate authority and the keys are kept in `folder` and reused. FCM listens on `port`,
    and APNs, Solapi, NHN Cloud, Twilio, SMTP, Opsgenie, Web Push and PagerDuty on the next ones;
    with 0, each takes a free port. `keep` caps each vendor's record.
    """

    ALL: ClassVar = ("android", "ios", "solapi", "nhn", "twilio", "mail", "web")
    """The name of every provider's table."""
    DEFAULT: ClassVar = ("android", "ios")

    def __init__(
        self, folder: Path, port: int = 0, *, seed: int = 0, keep: int = DEFAULT_KEEP
    ) -> None:
        self.credentials = Credentials(folder)
        self._fcm_rules = FcmRules(self.credentials)
        self.fcm = Simulator(PushResponder(self._fcm_rules, seed, keep))
        self.apns = Simulator(PushResponder(ApnsRules(self.credentials), seed, keep))
        self.solapi = TextSimulator(TextResponder(solapi.SolapiRules(keep), seed, keep))
        self.nhn = TextSimulator(
            TextResponder(nhn.NhnRules(NhnSmsRules(keep), NhnAlimTalkRules(keep)), seed, keep)
        )
        self.twilio = TextSimulator(TextResponder(twilio.TwilioRules(keep), seed, keep))
        self.smtp = smtp.MailSimulator(TextResponder(smtp.SmtpRules(), seed, keep))
        self.vendors = {
            simulator.name: simulator
            for simulator in (self.fcm, self.apns, self.solapi, self.nhn, self.twilio, self.smtp)
        }
        """Those that take messages."""
        self.opsgenie = AlertServiceSimulator(OpsgenieRules(), seed, keep)
        self.served = {**self.vendors, self.opsgenie.name: self.opsgenie}
        # Last, so that the others keep their ports.
        self._webpush_rules = WebPushRules(self.credentials)
        self.webpush = Simulator(PushResponder(self._webpush_rules, seed, keep))
        self.vendors[self.webpush.name] = self.served[self.webpush.name] = self.webpush
        self.pagerduty = AlertServiceSimulator(PagerDutyRules(), seed, keep)
        self.served[self.pagerduty.name] = self.pagerduty
        self._port = port
        self._servers = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as servers:
            for offset, simulator in enumerate(self.served.values()):
                port = self._port + offset if self._port else 0
                tls = self.credentials.server_context(simulator.protocols)
                await servers.enter_async_context(simulator.serving(port, tls))
            self._webpush_rules.origin = self.webpush.url
            token_uri = f"{self.fcm.url}{FcmRules.token_path}"
            self._fcm_rules.issuer.audiences.append(token_uri)
            self.credentials.write_service_account(token_uri)
            self._servers = servers.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._servers.aclose()

    def providers(self, *names: str) -> dict[str, dict[str, Any]]:
        """Return the `[providers.NAME]` settings that point Pabal at these simulators.

        The names are from `ALL`. By default they are the two for push.
        """
        tables = self._tables()
        if unknown := [name for name in names if name not in tables]:
            raise ValueError(f"No simulator is named {unknown[0]}: choose from {', '.join(tables)}")
        trust = {"ca_file": str(self.credentials.ca_file)}
        return {name: tables[name] | trust for name in names or self.DEFAULT}

    def _tables(self) -> dict[str, dict[str, Any]]:
        credentials = self.credentials
        return {
            "android": {
                "type": "fcm",
                "credentials_file": str(credentials.service_account_file),
                "url": self.fcm.url,
            },
            "ios": {
                "type": "apns",
                "key_file": str(credentials.apns_key_file),
                "key_id": KEY_ID,
                "team_id": TEAM_ID,
                "bundle_id": BUNDLE_ID,
                "url": self.apns.url,
            },
            "solapi": {**solapi.SETTINGS, "url": self.solapi.url},
            "nhn": {**nhn.SETTINGS, "url": self.nhn.url},
            "twilio": {**twilio.SETTINGS, "url": self.twilio.url},
            "mail": {**smtp.SETTINGS, "host": HOST, "port": self.smtp.port},
            "web": {
                "type": "webpush",
                "key_file": str(credentials.vapid_key_file),
                "subject": SUBJECT,
                "allowed_hosts": [f"{HOST}:{self.webpush.port}"],
            },
        }

    def providers_toml(self, *names: str) -> str:
        return as_toml(self.providers(*names))

    def receiver_toml(self, prefix: str = "") -> str:
        """Return the TOML that sends alerts to the Opsgenie simulator, under this path prefix."""
        table = {
            "type": "opsgenie",
            "api_key": API_KEY,
            "url": self.opsgenie.url + prefix,
            "ca_file": str(self.credentials.ca_file),
        }
        return as_toml({"opsgenie": table}, under="alerts.receivers")

    def pagerduty_toml(self) -> str:
        """Return the TOML that sends alerts to the PagerDuty simulator."""
        table = {
            "type": "pagerduty",
            "routing_key": ROUTING_KEY,
            "url": self.pagerduty.url,
            "ca_file": str(self.credentials.ca_file),
        }
        return as_toml({"pagerduty": table}, under="alerts.receivers")


def as_toml(tables: dict[str, dict[str, Any]], under: str = "providers") -> str:
    return "\n".join(
        f"[{under}.{name}]\n"
        + "".join(
            f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in table.items()
        )
        for name, table in tables.items()
    )
