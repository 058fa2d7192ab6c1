"""Every vendor's simulator together, and the settings that point Pabal at them."""

import json
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Self

from pabal.simulator.apns import Apns
from pabal.simulator.credentials import BUNDLE_ID, KEY_ID, TEAM_ID, Credentials
from pabal.simulator.fcm import Fcm
from pabal.simulator.record import DEFAULT_KEEP
from pabal.simulator.responder import Responder
from pabal.simulator.server import Simulator


class Simulators:
    """Serves on loopback while entered, on the running event loop.

    The certificate authority and the keys are kept in `folder` and reused. FCM listens on `port`
    and APNs on the next one; with 0, each takes a free port. `keep` caps each vendor's record.
    """

    def __init__(
        self, folder: Path, port: int = 0, *, seed: int = 0, keep: int = DEFAULT_KEEP
    ) -> None:
        self.credentials = Credentials(folder)
        self._fcm_rules = Fcm(self.credentials)
        self._rules = (self._fcm_rules, Apns(self.credentials))
        self.vendors = {
            rules.name: Simulator(Responder(rules, seed, keep)) for rules in self._rules
        }
        self.fcm = self.vendors["fcm"]
        self.apns = self.vendors["apns"]
        self._port = port
        self._servers = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as servers:
            for offset, rules in enumerate(self._rules):
                port = self._port + offset if self._port else 0
                tls = self.credentials.server_context(rules.protocols)
                await servers.enter_async_context(self.vendors[rules.name].serving(port, tls))
            token_uri = f"{self.fcm.url}{Fcm.token_path}"
            self._fcm_rules.issuer.audiences.append(token_uri)
            self.credentials.write_service_account(token_uri)
            self._servers = servers.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._servers.aclose()

    def providers(self) -> dict[str, dict[str, str]]:
        """The `[providers.NAME]` tables, by name."""
        credentials = self.credentials
        return {
            "android": {
                "type": "fcm",
                "credentials_file": str(credentials.service_account_file),
                "url": self.fcm.url,
                "ca_file": str(credentials.ca_file),
            },
            "ios": {
                "type": "apns",
                "key_file": str(credentials.apns_key_file),
                "key_id": KEY_ID,
                "team_id": TEAM_ID,
                "bundle_id": BUNDLE_ID,
                "url": self.apns.url,
                "ca_file": str(credentials.ca_file),
            },
        }

    def providers_toml(self) -> str:
        return "\n".join(
            f"[providers.{name}]\n"
            + "".join(
                f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in table.items()
            )
            for name, table in self.providers().items()
        )
