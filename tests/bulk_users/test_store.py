"""An import keeps the rules of the single-user routes."""

import asyncio
import time

import pytest

from pabal.consent.inherited_refusals import keep_refusals
from pabal.consent.rules import ConsentLevel, ConsentSubject
from pabal.consent.store import digest_of
from pabal.domain.events import TokenRetirement
from pabal.erasure.users import UserEraser
from pabal.infra.sql.database import Workload
from pabal.infra.times import utc_datetime
from pabal.settings.table import DAY
from pabal.users.device_expiry import DeviceExpiry
from tests.support.users import import_users

APP, OLD, NEW = "default", "+821020000001", "+821020000002"


def agreed(at):
    return [{"channel": "push", "ads": True, "at": utc_datetime(at)}]


async def tokens(store, user):
    return [device.token for device in (await store.devices.of_users([(APP, user)]))[APP, user]]


async def answer(store, channel, kind, to):
    key = digest_of(ConsentSubject(APP, channel, kind, to))
    return (await store.consents.in_force([key]))[key].answer


async def refuse(store, user, channel):
    subject = ConsentSubject(APP, channel, "user", user)
    await store.consents.record_now(subject, ConsentLevel.REFUSED, "app", None)


async def test_an_old_list_undoes_nothing_that_happened_since(store):
    listed = [
        {"user": "kim", "devices": [{"fcm": "dead"}, {"fcm": "sold"}], "consents": agreed(50)}
    ]
    await import_users(store, listed, as_of=100)
    assert await answer(store, "push", "user", "kim") is ConsentLevel.BY_DAY
    await store.devices.retire([TokenRetirement(app=APP, kind="fcm", token="dead", dead_at=200)])
    await store.devices.register(APP, "lee", "fcm", "sold", 200)
    await refuse(store, "kim", "push")

    await import_users(store, listed, as_of=100)
    await import_users(store, [{"user": "kim", "devices": [{"fcm": "dead"}]}])
    assert (await tokens(store, "kim"), await tokens(store, "lee")) == ([], ["sold"])
    assert await answer(store, "push", "user", "kim") is ConsentLevel.REFUSED
    assert [entry.consent.ads for entry in await store.consents.feed(0, 10)] == [True, False]

    again = {"fcm": "dead", "registered_at": utc_datetime(300)}
    await import_users(store, [{"user": "kim", "devices": [again]}])
    assert await tokens(store, "kim") == ["dead"]


async def test_an_old_list_does_not_bring_back_a_device_that_signed_out(store):
    listed = [{"user": "kim", "devices": [{"fcm": "kept"}, {"fcm": "signed-out"}]}]
    await import_users(store, listed, as_of=100)
    await store.devices.remove(APP, "kim", "fcm", "signed-out")
    await import_users(store, listed, as_of=100)
    assert await tokens(store, "kim") == ["kept"]
    await import_users(store, listed, as_of=time.time())
    assert await tokens(store, "kim") == ["kept", "signed-out"]


@pytest.mark.parametrize("order", [("lee", "kim"), ("kim", "lee")])
async def test_nor_does_it_give_that_device_to_an_earlier_owner(store, order):
    at = {"lee": utc_datetime(100), "kim": utc_datetime(200)}
    listed = [{"user": u, "devices": [{"fcm": "sold", "registered_at": at[u]}]} for u in order]
    await import_users(store, listed)
    assert await store.devices.remove(APP, "kim", "fcm", "sold")
    for batch in listed, listed[:1], listed[1:]:
        await import_users(store, batch)
        assert (await tokens(store, "kim"), await tokens(store, "lee")) == ([], [])


async def test_a_lost_address_keeps_its_refusal_and_the_change_is_audited(store):
    await import_users(store, [{"user": "kim", "phone": OLD, "devices": [{"fcm": "t"}]}])
    await refuse(store, "kim", "sms")
    await refuse(store, "kim", "push")
    taking = [{"user": user, "devices": [{"fcm": "t"}]} for user in ("park", "lee")]
    await import_users(store, [{"user": "kim", "phone": NEW}, *taking])
    assert [await tokens(store, user) for user in ("kim", "park", "lee")] == [[], [], ["t"]]
    assert await answer(store, "sms", "phone", OLD) is ConsentLevel.REFUSED
    assert await answer(store, "push", "fcm", "t") is ConsentLevel.REFUSED
    [entry] = await store.audit.page(None, 10, action="change_contact")
    assert (entry.actor, set(entry.details["phone"])) == ("importer", {"from", "to"})


async def test_the_limits_on_devices_and_attributes_hold(store):
    def item(prefix):
        devices = [{"fcm": f"{prefix}{n}"} for n in range(60)]
        return {
            "user": "kim",
            "devices": devices,
            "attributes": {f"{prefix}{n}": n for n in range(30)},
        }

    assert list(await import_users(store, [item("a"), item("b")])) == [1]
    assert len(await tokens(store, "kim")) == 60
    await import_users(store, [item("c") | {"attributes": {}}])
    assert (
        await store.devices.remove_many(
            APP, "kim", [("fcm", f"{prefix}{n}") for prefix in "ac" for n in range(60)]
        )
        == 100
    )


async def test_imports_of_the_same_new_users_at_once_are_both_kept(store):
    def listed(name):
        return [
            {
                "user": f"u{n}",
                "attributes": {name: n},
                "devices": [{"fcm": f"t{n}"}],
                "consents": agreed(5),
            }
            for n in range(300)
        ]

    await asyncio.gather(*(import_users(store, listed(name)) for name in "ab"))
    profiles = await store.users.profiles([(APP, f"u{n}") for n in range(300)])
    assert [set(profile.attributes) for profile in profiles.values()] == [{"a", "b"}] * 300
    assert len(await store.consents.feed(0, 1000)) == 300


async def test_stale_devices_age_out_but_not_on_the_day_of_an_upgrade(store):
    expiry, upgrade = DeviceExpiry(store.database, 270, keep_refusals), 1000 * DAY
    await import_users(
        store, [{"user": f"u{n}", "devices": [{"fcm": f"t{n}"}]} for n in range(2100)], as_of=1
    )
    await refuse(store, "u0", "push")
    for days in (0, 269):
        await expiry.sweep(upgrade + days * DAY)
        assert await tokens(store, "u0") == ["t0"]
    await store.devices.register(APP, "u1", "fcm", "t1", upgrade + 2 * DAY)
    await expiry.sweep(upgrade + 271 * DAY)
    left = await store.devices.of_users([(APP, f"u{n}") for n in range(2100)])
    assert [user for (_, user), devices in left.items() if devices] == ["u1"]
    assert await answer(store, "push", "fcm", "t0") is ConsentLevel.REFUSED


async def test_an_old_list_does_not_bring_back_an_erased_user(store):
    kim, lee = ({"user": user, "devices": [{"fcm": user}]} for user in ("kim", "lee"))
    await import_users(store, [kim | {"consents": agreed(50)}], as_of=100)
    await UserEraser(store.database, DAY).erase(APP, "kim", in_every_app=False)

    assert list(await import_users(store, [lee, kim], as_of=100)) == [1]
    assert list(await import_users(store, [kim | {"consents": agreed(50)}])) == [0]
    assert (await tokens(store, "kim"), await tokens(store, "lee")) == ([], ["lee"])
    assert not await store.users.profiles([(APP, "kim")])
    assert not await store.consents.feed(0, 10)

    assert not await import_users(store, [kim], app="shop", as_of=100)
    assert not await import_users(store, [kim])  # They have signed up again.
    assert await tokens(store, "kim") == ["kim"]


@pytest.mark.parametrize("location", ["postgres"], indirect=True)
async def test_look_ups_use_the_index_of_a_table_that_has_no_statistics_yet(store):
    await import_users(
        store, [{"user": f"u{n}", "devices": [{"fcm": f"t{n}"}]} for n in range(500)]
    )
    query = f"EXPLAIN SELECT token FROM devices WHERE user_digest = ANY(ARRAY{list(range(1000))})"

    async def plan(workload, **options):
        return await store.database.run(
            workload, lambda connection: str(connection.exec_driver_sql(query).all()), **options
        )

    assert "Seq Scan" in await plan(Workload.SLOW_READS)
    assert "devices_by_user" in await plan(Workload.SLOW_READS, by_key=True)
    assert "devices_by_user" in await plan(Workload.RECIPIENT_LOOKUPS)
    assert "devices_by_user" in await plan(Workload.FOLLOW_UP_READS)
