"""Changes that are read from one database, and applied to an earlier state of it."""

import json
import time

import pytest

from pabal.audit.rules import Actor
from pabal.backup.change_store import apply_changes
from pabal.backup.changes import MAX_LINE_BYTES, encode_lines, read_files
from pabal.backup.files import BackupError
from pabal.backup.restore import prepare_database
from pabal.consent.rules import ConsentLevel, ConsentSubject
from pabal.consent.store import digest_of
from pabal.domain.event_columns import EventColumns
from pabal.domain.events import AcceptedMessage
from pabal.erasure.users import UserEraser
from pabal.history.writer import Arrivals
from pabal.keys.tables import api_keys
from pabal.users.store import UserProfile
from tests.history.samples import accepted, id_at

APP, EMAIL = "default", "kim@example.com"
AGREES, REFUSES = ConsentLevel.BY_DAY, ConsentLevel.REFUSED
FEED_ITEM = {
    "cursor": "7",
    "app": APP,
    "channel": "push",
    "to": {"user": "kim"},
    "ads": False,
    "night": False,
    "at": "2026-01-01T00:00:00Z",
    "source": "api",
    "recorded_by": "shop",
    "recorded_at": "2026-01-01T00:00:00Z",
}


def on_push(user):
    return ConsentSubject(APP, "push", "user", user)


async def say(store, user, answer):
    await store.consents.record_now(on_push(user), answer, "form", "shop")


async def answers(store, *users):
    found = await store.consents.in_force([digest_of(on_push(user)) for user in users])
    return [(said := found.get(digest_of(on_push(user)))) and said.answer for user in users]


async def erase(store, user):
    await UserEraser(store.database, 86_400).erase(APP, user, in_every_app=True)


async def test_erased_people_are_found_wherever_their_name_is(store, later, export):
    now = time.time() - 60
    in_a_row = accepted(0, id=id_at(now - 5), to="in-a-row")
    by_email = accepted(0, id=id_at(now - 4), app="other", kind="email", to=EMAIL)
    block = [accepted(n, id=id_at(now, n), to=f"in-a-block-{n}") for n in range(20)]
    for each in store, later:
        await each.users.put(APP, "kim", UserProfile(email=EMAIL))
        await each.history.write([in_a_row, by_email], [])
        await each.history.write_arrivals(Arrivals([], [], EventColumns.of(AcceptedMessage, block)))
        await say(each, "only-consent", AGREES)
    for user in "kim", "in-a-row", "in-a-block-3", "only-consent":
        await erase(later, user)

    changes = await export()
    assert b"kim" not in encode_lines(changes)
    await apply_changes(store.database, changes)
    assert await store.users.profiles([(APP, "kim")]) == {}
    assert await answers(store, "only-consent") == [None]
    erased = [m for m in (in_a_row, by_email, *block) if await store.history.is_erased(m.id)]
    assert erased == [in_a_row, by_email, block[3]]


async def test_overlapping_exports_and_repeats_give_the_state_that_was_lost(store, later, export):
    users = "withdrew", "erased", "refused-and-erased", "came-back"
    for user in users:
        await say(store, user, AGREES)
        await say(later, user, REFUSES if "refused" in user else AGREES)
    early = await export()
    await say(later, "withdrew", REFUSES)
    for user in users[1:]:
        await erase(later, user)
    await say(later, "came-back", AGREES)
    late = await export()

    for changes in late + early, early, late:
        await apply_changes(store.database, changes)
        assert await answers(store, *users) == [REFUSES, None, REFUSES, AGREES]
    named = {entry.whose.to for entry in await store.consents.feed(0, 100) if entry.whose}
    assert named == {"withdrew", "came-back"}
    await store.users.put(APP, "erased", UserProfile(email=EMAIL))
    await apply_changes(store.database, late)
    assert await store.users.profiles([(APP, "erased")])


async def test_suppressions_cancellations_and_ended_keys_are_carried(store, later, export):
    key, _ = await store.keys.create("leaked", ["send"])
    now, address = time.time(), ConsentSubject.of_address(APP, EMAIL)
    lost, _ = await later.keys.create("leaked", ["send"])
    await later.database.change(api_keys.update().where(api_keys.c.id == lost.id).values(id=key.id))
    await later.keys.revoke("leaked")
    await later.suppressions.add(EMAIL, APP, "complaint", None, "key:ops", now)
    await later.holds.cancel(id_at(now), now, now + 600, "shop")
    await later.consents.inherit_refusal(address, now)

    await prepare_database(store.database, await export(), Actor("ops", "cli"))
    assert [each.is_live(time.time()) for each in await store.keys.list()] == [False]
    assert await store.suppressions.are_suppressed([(APP, EMAIL)], is_urgent=True) == [True]
    assert list(await store.holds.cancelled_since(0)) == [id_at(now)]
    assert (await store.consents.in_force([digest_of(address)]))[digest_of(address)].at == now
    assert {hold.selector.lane for hold in await store.holds.in_force()} == {"bulk", "ad"}


async def test_items_of_the_consent_feed_are_applied_unless_they_name_nobody(store, tmp_path):
    items = [FEED_ITEM, FEED_ITEM | {"to": {"fcm": "…abcdef"}}, FEED_ITEM | {"to": None}]
    (path := tmp_path / "feed").write_text("\n\n".join(map(json.dumps, items)))
    changes, unnamed = read_files([path])
    await apply_changes(store.database, changes)
    assert (await answers(store, "kim"), unnamed) == ([REFUSES], 2)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"type": "erasure", "rec', "truncated"),
        (b'{"type": "weather"}', "weather"),
        (json.dumps(FEED_ITEM | {"ads": "no"}).encode(), "ads"),
        (b"[]", "object"),
        (b'{"a": "\xff"}', "UTF-8"),
        (b"x" * (MAX_LINE_BYTES + 1), "over 65,536 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    (path := tmp_path / "changes").write_bytes(json.dumps(FEED_ITEM).encode() + b"\n" + line)
    with pytest.raises(BackupError, match=f"line 2: .*{cause}"):
        read_files([path])
