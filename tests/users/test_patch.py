"""Changing part of a profile."""

import asyncio

import pytest

from pabal.domain.messages import InvalidField
from pabal.users.api import ProfileChanges, ProfileRequest
from pabal.users.store import UserProfile

FULL = UserProfile("+821020000000", "a@example.com", "Asia/Seoul", "kt")


def test_patch_takes_every_field_that_put_does():
    assert set(ProfileChanges.__struct_fields__) == set(ProfileRequest.__struct_fields__)


async def test_concurrent_changes_to_different_fields_are_all_kept(store):
    fields = {name: getattr(FULL, name) for name in ("phone", "email", "time_zone", "carrier")}
    await asyncio.gather(*(store.users.update("shop", "u", {k: v}) for k, v in fields.items()))
    assert await store.users.update("shop", "u", {}) == FULL
    cleared = await store.users.update("shop", "u", {"email": None})
    assert cleared == UserProfile(FULL.phone, None, FULL.time_zone, FULL.carrier)
    assert await store.users.profiles([("shop", "u")]) == {("shop", "u"): cleared}


async def test_attributes_are_merged_by_name_and_put_replaces_them(store):
    changes = [{"attributes": {f"a{n}": n}} for n in range(4)]
    await asyncio.gather(*(store.users.update("shop", "u", each) for each in changes))
    merged = await store.users.update("shop", "u", {"attributes": {"a0": None, "vip": True}})
    assert merged.attributes == {"a1": 1, "a2": 2, "a3": 3, "vip": True}
    with pytest.raises(InvalidField, match="at most 50"):
        await store.users.update("shop", "u", {"attributes": {f"b{n}": n for n in range(47)}})
    assert await store.users.profiles([("shop", "u")]) == {("shop", "u"): merged}
    await store.users.put("shop", "u", replaced := UserProfile(locale="ko", attributes={"x": 1.5}))
    assert await store.users.profiles([("shop", "u")]) == {("shop", "u"): replaced}
