import asyncio
import hashlib
import re
import time
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from sqlalchemy import text

from pabal.infra.sql.backend import StoreUnavailable
from pabal.keys.auth import Keyring
from pabal.keys.rules import Limits
from pabal.keys.store import ApiKey, KeyLookupError, digest_of


async def test_a_new_key_is_listed_with_only_the_digest_of_its_secret(store, engine):
    key, secret = await store.keys.create("주문", ["send", "users", "send"])

    assert re.fullmatch(r"pabal_[\w-]{43}", secret)
    assert key.digest == digest_of(secret) == hashlib.sha256(secret.encode()).digest()
    assert (key.name, key.scopes, key.revoked_at) == ("주문", {"send", "users"}, None)
    assert await store.keys.list() == [key]
    with engine.connect() as connection:
        assert secret[6:] not in repr(connection.execute(text("SELECT * FROM api_keys")).all())


async def test_revoking_by_id_takes_one_key_and_by_name_the_rest(store):
    first, _ = await store.keys.create("shop", ["send"])
    for name in ("shop", "shop", "other"):
        await store.keys.create(name, ["send"])

    assert await store.keys.revoke(first.id) == 1
    assert [bool(key.revoked_at) for key in await store.keys.list()] == [True, False, False, False]
    assert await store.keys.revoke("shop") == 2
    assert await store.keys.revoke("shop") == 0
    assert await store.keys.revoke("' OR ''='\0") == 0
    assert [key.name for key in await store.keys.list() if not key.revoked_at] == ["other"]


async def test_a_key_is_rotated_once_into_one_like_it(store):
    limits = Limits(frozenset({"sms", "push"}), frozenset({"bulk"}), 0.5)
    old, _ = await store.keys.create("shop", ["send"], limits)

    tries = [store.keys.rotate(old.id, 60) for _ in range(2)]
    results = await asyncio.gather(*tries, return_exceptions=True)

    assert sorted(type(result).__name__ for result in results) == ["KeyLookupError", "tuple"]
    old, new = await store.keys.list()
    assert (new.name, new.scopes, new.limits, new.expires_at) == ("shop", {"send"}, limits, None)
    assert old.is_live(old.created_at + 59)
    assert not old.is_live(time.time() + 60)


async def test_a_name_that_two_keys_share_rotates_neither(store):
    keys = [(await store.keys.create("shop", ["send"], Limits()))[0] for _ in range(2)]

    with pytest.raises(KeyLookupError, match="Several"):
        await store.keys.rotate("shop", 60)

    assert await store.keys.list() == keys
    assert keys[0].limits is None


async def test_a_key_revoked_after_an_outage_is_refused_by_a_process_that_was_idle():
    key = ApiKey("id", "shop", frozenset({"send"}), digest_of("secret"), 0)
    keys = SimpleNamespace(list=AsyncMock(return_value=[key]))
    keyring = Keyring(keys, state=None)
    await keyring.load()
    keys.list = AsyncMock(side_effect=StoreUnavailable("away"))
    with pytest.raises(StoreUnavailable):
        await keyring.by_id("unknown")
    assert await keyring.by_secret("secret") == await keyring.by_id("id") == key

    keys.list = AsyncMock(return_value=[])
    await asyncio.sleep(2)  # What is promised.

    assert await keyring.by_secret("secret") is None
    await keyring.close()
