"""A user's refusal of advertisements stays on the addresses that it covered."""

import pytest

from pabal.consent.rules import Addressee, ConsentLevel, ConsentStatement, ConsentSubject
from pabal.users.device_store import MAX_DEVICES
from pabal.users.store import UserProfile

ANY_TIME, BY_DAY, REFUSED = ConsentLevel
PHONE, EMAIL, TOKEN = "+821020000001", "Kim@example.com", "token-of-kim"
ADDRESSES = [
    ConsentSubject("shop", "sms", "phone", PHONE),
    ConsentSubject("shop", "email", "email", EMAIL),
    ConsentSubject("shop", "push", "fcm", TOKEN),
]
OLD_LIST = [(address, ConsentStatement(BY_DAY, 10, "old list")) for address in ADDRESSES]


async def user_says(store, user, answer, at):
    subjects = [address._replace(kind="user", to=user) for address in ADDRESSES]
    await store.consents.record(
        [(each, ConsentStatement(answer, at, "app")) for each in subjects], None
    )


async def give_addresses(store, user):
    await store.users.put("shop", user, UserProfile(PHONE, EMAIL))
    await store.devices.register("shop", user, "fcm", TOKEN, 1)


async def answers(store):
    people = await store.consents.people([Addressee(*each, each.to) for each in ADDRESSES])
    return [person.answer for person in people]


async def sign_out_and_clear_profile(store):
    await store.users.put("shop", "kim", UserProfile())
    await store.devices.remove("shop", "kim", "fcm", TOKEN)


async def pass_to_another_user(store):
    await user_says(store, "lee", ANY_TIME, 15)
    await store.users.put("shop", "kim", UserProfile("+821020000002", "new@example.com"))
    await give_addresses(store, "lee")


async def outgrow_the_device_limit(store):
    await store.users.put("shop", "kim", UserProfile())
    for n in range(MAX_DEVICES):
        await store.devices.register("shop", "kim", "fcm", f"newer-{n}", 2)
    assert not await store.devices.remove("shop", "kim", "fcm", TOKEN)


async def be_erased(store):
    await store.consents.erase("shop", "kim", [PHONE, EMAIL, TOKEN])
    await store.users.delete("shop", "kim")


@pytest.fixture
async def refused(store):
    await store.consents.record(OLD_LIST, None)
    await give_addresses(store, "kim")
    await user_says(store, "kim", REFUSED, 20)


@pytest.mark.usefixtures("refused")
@pytest.mark.parametrize(
    "lose", [sign_out_and_clear_profile, pass_to_another_user, outgrow_the_device_limit, be_erased]
)
async def test_a_refusal_stays_until_the_address_gets_a_later_consent(store, lose):
    await lose(store)
    assert await answers(store) == [REFUSED] * 3
    assert await store.consents.record(OLD_LIST, None) == 0
    assert await answers(store) == [REFUSED] * 3

    await store.consents.record(
        [(each, ConsentStatement(BY_DAY, 30, "form")) for each in ADDRESSES], None
    )
    assert await answers(store) == [BY_DAY] * 3


@pytest.mark.usefixtures("refused")
@pytest.mark.parametrize("user", ["kim", "lee"])
async def test_a_later_consent_of_a_user_counts_only_while_they_have_the_address(store, user):
    await sign_out_and_clear_profile(store)
    await user_says(store, user, BY_DAY, 30)
    assert await answers(store) == [REFUSED] * 3

    await give_addresses(store, user)
    assert await answers(store) == [BY_DAY] * 3


async def test_a_user_who_has_agreed_again_leaves_no_refusal_behind(store, refused):
    await user_says(store, "kim", BY_DAY, 30)
    await sign_out_and_clear_profile(store)
    assert await answers(store) == [BY_DAY] * 3
