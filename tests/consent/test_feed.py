"""The consent feed, and what the migration that adds it makes of a database of 0.1.1."""

import asyncio

from pabal.consent.rules import Addressee, ConsentLevel, ConsentStatement, ConsentSubject
from pabal.consent.store import digest_of
from pabal.consent.tables import changes, consents
from pabal.infra.sql import schema
from pabal.infra.sql.columns import digest
from pabal.users import tables
from pabal.users.device_store import MAX_DEVICES, device_id
from pabal.users.store import UserProfile

ANY_TIME, BY_DAY, REFUSED = ConsentLevel
NUMBER = ConsentSubject("shop", "sms", "phone", "+821020000001")
KIM = ConsentSubject("shop", "email", "user", "김\0")
DEVICE = ConsentSubject("shop", "push", "fcm", "a-long-device-token")


async def feed(store):
    return [(each.whose, each.consent) for each in await store.consents.feed(0, 1000)]


async def test_the_feed_has_what_took_force_and_no_repeated_refusal(store):
    news = [
        (NUMBER, ConsentStatement(BY_DAY, 1, "form")),
        (NUMBER, ConsentStatement(REFUSED, 3, "vendor:nhn")),
        (KIM, ConsentStatement(ANY_TIME, 2, "form\0")),
        (KIM, ConsentStatement(ANY_TIME, 9, "renewal")),
    ]
    repeats = [
        *news,
        (NUMBER, ConsentStatement(BY_DAY, 2, "old list")),
        (NUMBER, ConsentStatement(REFUSED, 4, "vendor:nhn")),
        (NUMBER, ConsentStatement(REFUSED, 5, "vendor:solapi")),
    ]
    for said in [*news, *repeats]:
        await store.consents.record([said], "crm")
    assert await feed(store) == news

    await store.consents.record([(DEVICE, ConsentStatement(REFUSED, 1, "app"))], None)
    [entry] = await store.consents.feed(4, 9)
    assert (entry.position, entry.whose.to, entry.recorded_by) == (5, "…-token", None)


async def test_erasure_takes_a_name_out_of_the_feed_and_no_position_is_used_again(store):
    await store.consents.record([(NUMBER, ConsentStatement(REFUSED, 1, "vendor:nhn"))], None)
    await store.consents.erase("shop", "u", [NUMBER.to])
    await store.consents.record([(NUMBER, ConsentStatement(REFUSED, 2, "vendor:nhn"))], None)
    await store.consents.record([(KIM, ConsentStatement(BY_DAY, 1, "form"))], None)
    assert [(each.position, each.whose) for each in await store.consents.feed(0, 9)] == [(2, KIM)]


async def test_a_reader_misses_nothing_while_several_processes_write(store, open_store):
    async def write(writer, size):
        own = open_store()
        for batch in range(8):
            users = (KIM._replace(to=f"{writer} {batch} {n}") for n in range(size))
            await own.consents.record(
                [(each, ConsentStatement(BY_DAY, 1, "")) for each in users], None
            )
            await own.consents.record(
                [(NUMBER, ConsentStatement(REFUSED, writer + batch, "080"))], None
            )

    seen, sizes = [], [1, 1, 30, 200]
    writers = asyncio.gather(*(write(*each) for each in enumerate(sizes)))
    while True:
        was_done = writers.done()
        page = await store.consents.feed(seen[-1].position if seen else 0, 1000)
        if was_done and not page:
            break
        seen += page
    await writers

    total = 8 * sum(sizes) + 1
    assert [entry.position for entry in seen] == list(range(1, total + 1))
    assert len({entry.whose for entry in seen}) == total


async def test_a_database_of_0_1_1_keeps_its_refusals_and_shows_them_in_the_feed(
    open_store, engine
):
    store, kim = open_store(), KIM._replace(to="kim")
    mailbox = ConsentSubject("shop", "email", "email", "Kim@example.com")
    said = [
        (mailbox, ConsentStatement(BY_DAY, 1, "list")),
        (DEVICE, ConsentStatement(BY_DAY, 2, "list")),
        (kim, ConsentStatement(REFUSED, 3, "unsubscribe")),
        (NUMBER, ConsentStatement(REFUSED, 4, "vendor:nhn")),
    ]
    tokens = [DEVICE.to, *(f"token-{n:04}" for n in range(2500))]
    owner = {"user_digest": digest("shop", "kim"), "app": "shop", "user_id": "kim"}
    with engine.begin() as connection:
        schema.upgrade_to(connection, "0009")
        connection.execute(tables.users.insert().values(**owner, email=mailbox.to))
        connection.execute(
            tables.devices.insert().values(**owner, kind="fcm"),
            [
                {"id": device_id("shop", "fcm", token), "token": token, "registered_at": at}
                for at, token in enumerate(tokens)
            ],
        )
        rows = [(digest_of(whose), int(c.answer), c.at, c.source) for whose, c in said]
        connection.execute(consents.insert().values(rows))
        connection.execute(changes.insert().values([(*row, None, 9) for row in rows]))

    await store.migrate()

    names = [mailbox, DEVICE._replace(to="…-token"), kim, None]
    assert await feed(store) == [(name, c) for name, (_, c) in zip(names, said, strict=True)]
    await store.users.put("shop", "kim", UserProfile())
    [person] = await store.consents.people([Addressee(*mailbox, mailbox.to)])
    assert person.answer is REFUSED
    # A link in an email of 0.1.1 has only the digest.
    await store.consents.record_now(digest_of(mailbox), REFUSED, "unsubscribe", None)
    assert [(each.position, each.whose) for each in await store.consents.feed(4, 9)] == [
        (5, mailbox)
    ]

    [devices] = (await store.devices.of_users([("shop", "kim")])).values()
    assert [device.token for device in devices] == tokens[-MAX_DEVICES:]
    await store.devices.register("shop", "kim", "fcm", "newest", 9999)
    with engine.connect() as connection:
        left = {row.token for row in connection.execute(tables.devices.select())}
    assert left == {"newest", *tokens[1 - MAX_DEVICES :]}
