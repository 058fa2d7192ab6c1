"""Runs `oidc-provider`, an independent OpenID Connect provider, for the console to sign in with."""

import json
import subprocess
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import httpx

from tests.support.waiting import until

_HERE = Path(__file__).parent
_LIBRARY = _HERE.parents[1] / ".cache/node/node_modules/oidc-provider/lib/index.js"
_CLIENT = {"client_id": "pabal", "client_secret": "a-made-up-secret-for-the-tests"}

GROUP_OF_ROLE = {"admin": "admins", "operator": "ops", "marketer": "shop-ads", "support": "help"}


def oidc_toml(issuer):
    return f"""
[console.oidc]
issuer = "{issuer}"
client_id = "{_CLIENT["client_id"]}"
client_secret = "{_CLIENT["client_secret"]}"
[console.oidc.roles]
admin = ["admins"]
operator = ["ops"]
support = ["help"]
marketer = {{ shop-ads = ["shop"], main-ads = ["default"] }}
"""


@asynccontextmanager
async def identity_provider(issuer, site_url):
    assert _LIBRARY.exists(), "oidc-provider is missing: run scripts/install-services"
    client = _CLIENT | {"redirect_uris": [f"{site_url}/console/oidc-callback"]}
    command = ["node", _HERE / "identity_provider.mjs", _LIBRARY, issuer, json.dumps(client)]
    with subprocess.Popen(command) as process:
        try:
            yield
        finally:
            process.kill()


async def until_serving(issuer):
    async with httpx.AsyncClient(trust_env=False) as http:

        async def answers():
            with suppress(httpx.TransportError):
                return (await http.get(f"{issuer}/jwks")).is_success

        await until(answers, timeout=60)


async def callback_url(client, account):
    """Log in at the provider as a browser would, and return the address that it sends back to."""
    login_page = await client.get("/oidc-sign-in", follow_redirects=True)
    answer = await client.get(login_page.url, params={"account": account})
    return (await client.send(answer.next_request)).headers["location"]


@asynccontextmanager
async def signed_in_as(site, account):
    """An HTTP client under /console, with the session of an account such as `kim+ops`."""
    async with httpx.AsyncClient(
        base_url=f"{site.url}/console", timeout=60, trust_env=False
    ) as client:
        await client.get(await callback_url(client, account))
        client.session = (await client.get("/session")).json()
        assert client.session, site.logs()[-1]
        client.headers["X-CSRF-Token"] = client.session["csrf_token"]
        yield client
