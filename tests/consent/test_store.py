import asyncio
import itertools
import time

from pabal.consent.rules import Addressee, ConsentLevel, ConsentStatement, Person
from pabal.consent.tables import subject_of
from pabal.users.store import UserProfile

PHONE = "+821020000001"
ANY_TIME, BY_DAY, REFUSED = ConsentLevel


def user(name="u", channel="sms", app="default"):
    return subject_of(app, channel, name, is_user=True)


def address(to=PHONE, channel="sms"):
    return subject_of("default", channel, to, is_user=False)


async def say(store, subject, answer):
    await store.consents.record_now(subject, answer, "test", "crm")


async def test_the_latest_is_in_force_in_any_order_and_the_stricter_wins_a_tie(store):
    said = [
        ConsentStatement(ANY_TIME, 2.5, "a"),
        ConsentStatement(REFUSED, 2.5, "b\0"),
        ConsentStatement(BY_DAY, 1.0, "c"),
    ]
    orders = list(itertools.permutations(said))
    for subject, order in enumerate(orders):
        for consent in order:
            await store.consents.record([(subject, consent)], "crm")
    at_once = [(-1 - subject, each) for subject, order in enumerate(orders) for each in order]
    assert await store.consents.record(at_once, "crm") == 6
    assert await store.consents.record(at_once, "crm") == 0
    assert await store.consents.in_force(range(-6, 6)) == dict.fromkeys(range(-6, 6), said[1])
    changes = await store.consents.changes(-1)
    assert [change[:2] for change in changes] == [(said[n], "crm") for n in (1, 0, 2)]

    await store.consents.record(
        [(7, ConsentStatement(ANY_TIME, time.time() + 60, "fast clock"))], None
    )
    await say(store, 7, REFUSED)
    assert (await store.consents.in_force([7]))[7].answer is REFUSED


async def test_large_imports_that_overlap_all_take_effect(store):
    subjects = list(range(5000))
    await asyncio.gather(
        store.consents.record([(n, ConsentStatement(REFUSED, 2, "new")) for n in subjects], None),
        store.consents.record(
            [(n, ConsentStatement(BY_DAY, 1, "old")) for n in subjects[::-1]], None
        ),
    )
    sample = subjects[::37]
    assert await store.consents.in_force(sample) == dict.fromkeys(
        sample, ConsentStatement(REFUSED, 2, "new")
    )


async def test_a_user_and_their_address_answer_for_each_other(store):
    await store.users.put("default", "u", UserProfile(PHONE, "Kim@example.com", "Europe/Paris"))
    await store.devices.register("default", "u", "fcm", "token", 1)
    for channel, kind, to in [
        ("sms", "phone", PHONE),
        ("email", "email", "Kim@example.com"),
        ("push", "fcm", "token"),
    ]:
        both = [Addressee("default", channel, *named, to) for named in (("user", "u"), (kind, to))]
        them, it = user(channel=channel), address(to.lower(), channel)
        assert await store.consents.people(both) == [Person("u", None, "Europe/Paris")] * 2
        for subject, answer, expected in [
            (them, ANY_TIME, ANY_TIME),
            (it, BY_DAY, BY_DAY),
            (them, REFUSED, REFUSED),
            (it, REFUSED, REFUSED),
            (them, ANY_TIME, REFUSED),
            (it, ANY_TIME, ANY_TIME),
        ]:
            await say(store, subject, answer)
            assert [person.answer for person in await store.consents.people(both)] == [expected] * 2
    elsewhere = Addressee("other", "sms", "phone", PHONE, PHONE)
    assert await store.consents.people([elsewhere]) == [Person(PHONE, None, None)]


async def test_an_email_address_is_one_person_in_any_letter_case(store):
    async def people(*addresses):
        named = [Addressee("default", "email", "email", to, to) for to in addresses]
        return await store.consents.people(named)

    await store.users.put("default", "u", UserProfile(email="Kim@example.com"))
    await say(store, address("kim@example.com", "email"), BY_DAY)
    await say(store, user(channel="email"), REFUSED)
    assert await people("kim@example.com", "KIM@example.com") == [Person("u", REFUSED, None)] * 2
    assert await people("Lee@example.com") == await people("lee@example.com")


async def test_someone_who_shares_a_number_can_refuse_for_it_but_not_agree_for_another(store):
    async def answer():
        [person] = await store.consents.people([Addressee("default", "sms", "user", "u", PHONE)])
        return person.answer

    for name in ("u", "v"):
        await store.users.put("default", name, UserProfile(PHONE))
    await say(store, user("v"), BY_DAY)
    assert await answer() is None
    await say(store, user("u"), BY_DAY)
    await say(store, user("v"), REFUSED)
    assert await answer() is REFUSED


async def test_erasure_leaves_only_refusals_which_an_old_list_cannot_undo(store):
    theirs, others = [user(), user(channel="push"), address()], [user("v"), user(app="other")]
    for subject in theirs + others:
        await say(store, subject, BY_DAY)
    await say(store, address(), REFUSED)
    await store.consents.erase("default", "u", [PHONE])
    assert [await store.consents.changes(subject) for subject in theirs] == [[], [], []]
    assert (
        await store.consents.record([(address(), ConsentStatement(BY_DAY, 1, "old list"))], None)
        == 0
    )
    left = await store.consents.in_force(theirs + others)
    assert {subject: (said.answer, said.source) for subject, said in left.items()} == {
        address(): (REFUSED, "erased"),
        **dict.fromkeys(others, (BY_DAY, "test")),
    }
