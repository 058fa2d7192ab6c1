import shutil

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from tests.console.identity_provider import identity_provider, oidc_toml, until_serving
from tests.support.services import free_port
from tests.support.site import open_site

PROVIDERS = {"android": {}, "ios": {}, "solapi": {"prices.sms": 8}, "nhn": {"prices.sms": 9}}
_CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]

expect.set_options(timeout=60_000)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def running_site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    issuer = f"http://localhost:{free_port()}"  # To a browser, another site than 127.0.0.1.
    toml = f'apps = ["shop"]\n{oidc_toml(issuer)}'
    options = {"lane": "attempts = 2", "providers": PROVIDERS, "window": 2, "start": False}
    async with open_site(folder, toml, **options) as site, identity_provider(issuer, site.url):
        await site.start()
        await until_serving(issuer)
        site.issuer = issuer
        site.key = site.http.headers["Authorization"].removeprefix("Bearer ")
        yield site


@pytest.fixture
def site(running_site):
    for vendor in running_site.vendors.vendors.values():
        vendor.heal()
    return running_site


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    chromium = shutil.which("chromium")
    assert chromium, "Chromium is not on PATH: run scripts/install-services"
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=chromium, args=_CHROMIUM_FLAGS)


@pytest.fixture
def locale():
    """The browser's language. A test parametrises it to see the console in Korean."""
    return "en-US"


@pytest_asyncio.fixture(loop_scope="module")
async def visitor(browser, site, locale):
    """A page that must log no error, ask no other origin, and make no markup out of text.

    A test that causes refusals names them in `expected_errors`.
    """
    options = {"base_url": site.url, "timezone_id": "Asia/Seoul", "locale": locale}
    async with await browser.new_context(**options) as context:
        page = await context.new_page()
        page.expected_errors, errors, addresses = (), [], []
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda line: line.type == "error" and errors.append(line.text))
        page.on("request", lambda request: addresses.append(request.url))
        yield page
        assert await page.locator("blink").count() == 0
    assert [e for e in errors if not any(known in e for known in page.expected_errors)] == []
    ours = f"{site.url}/", f"{site.issuer}/"
    assert [address for address in addresses if not address.startswith(ours)] == []


@pytest_asyncio.fixture(loop_scope="module")
async def page(visitor, site):
    """Signed in, with nothing open yet."""
    answer = await visitor.request.post("/console/session", data={"key": site.key})
    assert answer.ok
    return visitor
