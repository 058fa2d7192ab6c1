"""A restore must not give an address back to a user who has lost it."""

import asyncio
import time

import pytest

from pabal.backup.change_store import apply_changes, read_changes
from pabal.backup.changes import LostAddress, encode_lines
from pabal.erasure.users import UserEraser
from pabal.settings.table import DAY
from pabal.users.rules import UserProfile
from tests.support.users import import_users

APP, PHONE, EMAIL = "default", "+821020000001", "kim@example.com"
KIM = UserProfile(PHONE, EMAIL, locale="ko")


@pytest.fixture(autouse=True)
async def backed_up(store, later):
    for each in store, later:
        await each.users.put(APP, "kim", KIM)
        for token in "kept", "sold", "signed-out":
            await each.devices.register(APP, "kim", "fcm", token, time.time() - 60)


async def kim(store):
    profiles = await store.users.profiles([(APP, "kim")])
    tokens = sorted(token for _, token in await store.devices.tokens(APP, "kim"))
    return profiles.get((APP, "kim")), tokens


async def losses(store):
    return [c for c in await read_changes(store.database, 0) if isinstance(c, LostAddress)]


async def test_a_sold_or_signed_out_device_and_an_old_number_stay_lost(store, later, export):
    await later.devices.register(APP, "lee", "fcm", "sold", time.time())
    await later.devices.remove(APP, "kim", "fcm", "signed-out")
    await later.users.update(APP, "kim", {"phone": "+821020000002"})

    changes = await export()
    assert not [word for word in (b"kim", b"sold", PHONE.encode()) if word in encode_lines(changes)]
    await apply_changes(store.database, changes * 2)
    assert await kim(store) == (UserProfile(None, EMAIL, locale="ko"), ["kept"])


async def test_so_does_what_an_import_took_away(store, later, export):
    moved = [{"user": "lee", "devices": [{"fcm": "sold"}]}, {"user": "kim", "email": None}]
    await import_users(later, moved, as_of=time.time())
    await apply_changes(store.database, await export())
    assert await kim(store) == (UserProfile(PHONE, locale="ko"), ["kept", "signed-out"])


async def test_an_old_export_takes_nothing_that_the_user_got_back(store, later, export):
    await later.devices.remove(APP, "kim", "fcm", "signed-out")
    await later.users.update(APP, "kim", {"phone": None})
    changes = await export()
    await apply_changes(store.database, changes)

    for each in store, later:
        await each.devices.register(APP, "kim", "fcm", "signed-out", time.time())
        await each.users.put(APP, "kim", KIM)
        await each.delete_expired(time.time() + 365 * DAY)
        await apply_changes(each.database, changes)
        assert await kim(each) == (KIM, ["kept", "signed-out", "sold"])


async def test_an_erasure_leaves_no_record_of_losses_here_or_after_a_restore(store, later, export):
    await later.users.update(APP, "kim", {"phone": None})
    early = await export()
    assert len(await losses(later)) == 1
    await UserEraser(later.database, DAY).erase(APP, "kim", in_every_app=True)
    await apply_changes(store.database, early + await export())
    assert (await kim(store), await losses(store), await losses(later)) == ((None, []), [], [])


async def test_a_loss_before_an_erasure_spares_a_user_who_signed_up_again(store, export, later):
    await later.users.update(APP, "kim", {"phone": None})
    early = await export()
    await UserEraser(store.database, DAY).erase(APP, "kim", in_every_app=True)
    await store.users.put(APP, "kim", KIM)
    await apply_changes(store.database, early)
    assert (await kim(store), await losses(store)) == ((KIM, []), [])


async def test_a_restore_remembers_the_loss_of_a_user_with_no_profile(store, later, export):
    for each in store, later:
        await each.devices.register(APP, "lee", "fcm", "only", 100)
    await later.devices.remove(APP, "lee", "fcm", "only")
    await apply_changes(store.database, await export())
    await import_users(store, [{"user": "lee", "devices": [{"fcm": "only"}]}], as_of=100)
    assert await store.devices.tokens(APP, "lee") == []


async def test_losses_are_applied_beside_an_import_of_the_same_users(store, later, export):
    listed = [{"user": f"u{n}", "phone": PHONE, "devices": [{"fcm": f"t{n}"}]} for n in range(300)]
    for each in store, later:
        await import_users(each, listed, as_of=100)
    await import_users(later, [{"user": each["user"], "phone": None} for each in listed])
    changes = await export()
    for locale in "ko", "en", "ja":
        again = [each | {"locale": locale} for each in listed]
        await asyncio.gather(import_users(store, again), apply_changes(store.database, changes))
    assert len(await losses(store)) == 300
