import hashlib
import re

from sqlalchemy import text

from pabal.store.keys import digest_of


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
