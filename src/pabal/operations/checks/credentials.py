"""Checks that every provider loads, and tries its credentials where that sends no message."""

import asyncio

from msgspec.structs import replace

from pabal.delivery.routing.slots import open_push_providers, open_vendors
from pabal.domain.outcomes import Verdict
from pabal.operations.checks.vendor_auth import SIGN_INS
from pabal.operations.findings import Finding, fault, ok, warning
from pabal.settings import BadSettings, Settings


async def check_credentials(settings: Settings) -> list[Finding]:
    if not settings.providers:
        fix = "Add a [providers.NAME] table. `pabal init` writes examples."
        return [
            warning("providers", "none, so every message is refused but those to the inbox", fix)
        ]
    return await asyncio.gather(*(_check(settings, name) for name in settings.providers))


async def _check(settings: Settings, name: str) -> Finding:
    check, entry = f"providers.{name}", settings.providers[name]
    alone = replace(settings, providers={name: entry})
    try:
        async with open_push_providers(alone), open_vendors(alone):
            pass
    except BadSettings as error:
        detail = str(error).removeprefix(f"{check}: ")
        return fault(check, detail, f"Correct that setting in [{check}], or its file.")
    if not (sign_in := SIGN_INS.get(type(entry.settings))):
        return ok(check, "loaded, but not tried at the vendor; `pabal doctor --send` does that")
    if not (refusal := await sign_in(entry.settings)):
        return ok(check, "the vendor accepts its credentials")
    if refusal.verdict is Verdict.ACCOUNT:
        fix = (
            f"Compare [{check}] with the vendor's console: the key may be revoked, or limited to"
            " other addresses. A wrong clock spoils signatures too."
        )
        return fault(check, f"the vendor refuses its credentials: {refusal.code}", fix)
    fix = f"Check the way from this machine to the vendor, and any address or ca_file in [{check}]."
    return fault(check, f"could not sign in: {refusal.code}", fix)
