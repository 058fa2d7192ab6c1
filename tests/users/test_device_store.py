import asyncio
import random
from itertools import permutations

from msgspec.structs import replace
from sqlalchemy import text

from pabal.domain.events import TokenRetirement
from pabal.users import device_store, registry
from pabal.users.device_store import RegisteredDevice
from tests.history.samples import NOW

ANN = ("shop", "ann")
BOB = ("shop", "bob")


async def devices_of(store, user):
    return (await store.devices.of_users([user]))[user]


def dead(at, scope=None, token="t"):
    return TokenRetirement(
        app="shop", kind="fcm", token=token, dead_at=at, code="UNREGISTERED", scope=scope
    )


async def test_each_user_gets_their_own_devices_in_a_stable_order(store):
    for kind, token in [("fcm", "b"), ("apns", "b"), ("fcm", "a"), ("fcm", "b")]:
        await store.devices.register(*ANN, kind, token, NOW)
    await store.devices.register("rider", "ann", "fcm", "a", 5.0)

    assert await store.devices.of_users([ANN, BOB, ANN, ("rider", "ann")]) == {
        ANN: [
            RegisteredDevice("apns", "b", NOW),
            RegisteredDevice("fcm", "a", NOW),
            RegisteredDevice("fcm", "b", NOW),
        ],
        BOB: [],
        ("rider", "ann"): [RegisteredDevice("fcm", "a", 5.0)],
    }
    assert await store.devices.of_users([]) == {}


async def test_a_doubt_voids_the_retirements_of_its_time_in_any_order_and_no_others(store):
    found = {"long before": -60, "before": -1, "during": 10, "just after": 22, "after": 30}
    for token in found:
        await store.devices.register(*ANN, "fcm", token, 0)
    await store.devices.register(*BOB, "apns", "other kind", 0)
    news = [replace(dead(1, token=token), found_at=NOW + at) for token, at in found.items()]
    doubts = [replace(dead(1), found_at=NOW + at, doubted_since=NOW) for at in (20, 1)]
    other_kind = replace(news[2], kind="apns", token="other kind")
    for retirement in other_kind, *news[:2], *doubts, *news[2:]:
        await store.devices.retire([retirement])
    left = [device.token for device in await devices_of(store, ANN)]
    assert (left, await devices_of(store, BOB)) == (["before", "during", "just after"], [])


async def test_a_token_moves_to_the_user_who_registered_it_last(store):
    await store.devices.register(*ANN, "fcm", "t", NOW)
    await store.devices.register(*BOB, "fcm", "t", NOW + 1)

    assert not await store.devices.remove(*ANN, "fcm", "t")
    assert await store.devices.of_users([ANN, BOB]) == {
        ANN: [],
        BOB: [RegisteredDevice("fcm", "t", NOW + 1)],
    }
    assert await store.devices.remove(*BOB, "fcm", "t")
    assert await devices_of(store, BOB) == []


async def test_long_and_strange_text_is_kept_as_it_is(store):
    long = random.Random(1).randbytes(2048).hex()
    for word in (long, "a\0b", "\x100", "'\"\\%s {x} :y", "배달 🛵", "", "007", "[1]"):
        await store.devices.register(word, word, "fcm", word, NOW)
        await store.devices.retire(
            [TokenRetirement(app=word, kind="fcm", token=word, dead_at=NOW, code=word, scope=word)]
        )

        assert await devices_of(store, (word, word)) == [RegisteredDevice("fcm", word, NOW, word)]
        assert await store.devices.remove(word, word, "fcm", word)


async def test_users_who_share_a_digest_never_get_each_others_devices(store, monkeypatch):
    monkeypatch.setattr(device_store, "user_digest", lambda app, user: 1)
    monkeypatch.setattr(registry, "user_digest", lambda app, user: 1)
    await store.devices.register(*ANN, "fcm", "a", NOW)
    await store.devices.register(*BOB, "fcm", "b", NOW)

    assert await store.devices.of_users([ANN]) == {ANN: [RegisteredDevice("fcm", "a", NOW)]}


async def test_one_look_up_takes_more_users_than_a_query_takes_parameters(store):
    await store.devices.register("shop", "69999", "fcm", "t", NOW)

    found = await store.devices.of_users([("shop", str(n)) for n in range(70_000)])

    assert [user for user, theirs in found.items() if theirs] == [("shop", "69999")]


async def test_the_stored_digests_never_change(store, engine):
    await store.devices.register(*ANN, "fcm", "t", NOW)

    with engine.connect() as connection:
        device, user = connection.execute(text("SELECT id, user_digest FROM devices")).one()
    assert (device.hex(), user) == ("d4b61cd1c97ad9d5e9d6410aeeef7ebd721b2f1a", 8309345588993397099)


async def test_a_registration_after_the_death_overrules_it(store):
    await store.devices.register(*ANN, "fcm", "t", NOW)
    await store.devices.retire([dead(NOW - 1), dead(NOW, token="unknown")])
    assert await devices_of(store, ANN) == [RegisteredDevice("fcm", "t", NOW)]

    await store.devices.retire([dead(NOW)])
    assert await devices_of(store, ANN) == []

    await store.devices.register(*ANN, "fcm", "t", NOW + 1)
    await store.devices.retire([dead(NOW)])
    assert await devices_of(store, ANN) == [RegisteredDevice("fcm", "t", NOW + 1)]


async def test_an_outright_retirement_wins_in_any_order(store):
    for order in permutations([dead(NOW + 1, "old"), dead(NOW + 2), dead(NOW + 3, "new")]):
        await store.devices.register(*ANN, "fcm", "t", NOW)
        await store.devices.retire(order)

        assert await devices_of(store, ANN) == []


async def test_the_latest_scoped_retirement_wins_in_any_order(store):
    for order in permutations([dead(NOW + 1, "old"), dead(NOW + 2, "new")]):
        await store.devices.register(*ANN, "fcm", "t", NOW)
        assert await devices_of(store, ANN) == [RegisteredDevice("fcm", "t", NOW)]
        await store.devices.retire(order * 2)

        assert await devices_of(store, ANN) == [RegisteredDevice("fcm", "t", NOW, "new")]


async def test_writers_retire_the_same_tokens_in_opposite_orders(store, open_store):
    retirements = [dead(NOW, token=str(n)) for n in range(120)]
    for retirement in retirements:
        await store.devices.register(*ANN, "fcm", retirement.token, NOW)

    await asyncio.gather(
        store.devices.retire(retirements), open_store().devices.retire(retirements[::-1])
    )

    assert await devices_of(store, ANN) == []


async def test_past_the_limit_a_user_loses_dead_tokens_and_then_the_oldest(store):
    tokens = [f"{n:03}" for n in range(device_store.MAX_DEVICES + 2)]
    await store.devices.register(*BOB, "fcm", "older", NOW - 1)
    for n, token in enumerate(tokens[:-2]):
        await store.devices.register(*ANN, "fcm", token, NOW + n)
    await store.devices.register(*ANN, "fcm", "000", NOW + 200)
    await store.devices.retire([dead(NOW + 200, token="050")])
    for token in tokens[-2:]:
        await store.devices.register(*ANN, "fcm", token, NOW + 300)

    kept = sorted({*tokens} - {"001", "050"})
    assert [device.token for device in await devices_of(store, ANN)] == kept
    assert sorted(token for _, token in await store.devices.tokens(*ANN)) == kept
    assert len(await devices_of(store, BOB)) == 1
