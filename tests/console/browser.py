"""What a person does in the browser, for the tests of pages."""

import csv

from playwright.async_api import expect


async def press(scope, name):
    await scope.get_by_role("button", name=name, exact=True).first.click()


async def agree(page, name, verb):
    await press(page, name)
    await press(page.get_by_role("dialog"), verb)


async def fill_in(page, **values):
    for label, value in values.items():
        control = page.get_by_label(label.replace("_", " "), exact=True)
        is_menu = await control.evaluate("control => control.tagName == 'SELECT'")
        await (control.select_option(label=value) if is_menu else control.fill(value))


async def shows(page, *texts):
    for expected in texts:
        await expect(page.get_by_role("main")).to_contain_text(expected)


def figure(page, name):
    return page.locator(".figures div", has=page.get_by_text(name, exact=True)).locator("dd")


async def downloaded(page, name):
    async with page.expect_download() as waiting:
        await page.get_by_role("link", name=name).click()
    file = await (await waiting.value).path()
    return list(csv.DictReader(file.read_text("utf-8-sig").splitlines()))


async def sign_in_as(page, account, fragment=""):
    """Sign in through the identity provider, as an account such as `kim+ops`."""
    await page.goto(f"/console/{fragment}")
    await page.get_by_role("link", name="Sign in with your company account").click()
    await fill_in(page, Account=account)
    await press(page, "Continue")
