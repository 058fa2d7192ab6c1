"""What becomes of a refused request: its replay, and the erasure of those whom it names."""

import json
import time
from types import SimpleNamespace

import pytest
from sqlalchemy import select

from pabal.consumer.testing import record
from pabal.dead_letters.parsing import parse_dead_letter
from pabal.dead_letters.refusals import FIRST_POSITION
from pabal.dead_letters.store import dead_letters
from pabal.domain.messages import InvalidField
from pabal.erasure.users import UserEraser
from pabal.framework.http.problems import problem_of
from pabal.infra.state.embedded import EmbeddedState
from pabal.ingest.records import HandledRecords, RequestRecord
from pabal.ingest.refusals import RefusalWriter
from pabal.settings import Settings
from pabal.users.store import UserProfile

TOPIC = "pabal.requests.orders"
KIM, LEE = {"user": "kim"}, {"user": "lee"}


@pytest.fixture
async def handled(tmp_path):
    state = EmbeddedState(tmp_path / "state.db")
    yield HandledRecords(state, 3600)
    await state.close()


@pytest.mark.parametrize("topic_was_recreated", [False, True])
async def test_a_replay_gets_the_ids_of_the_first_reading(handled, topic_was_recreated):
    async def refuse(read):
        [source] = await handled.unhandled([read])
        await handled.add([], [source])
        return source.identity.first_serial(1, owns_position=source.owns_position)

    def at(offset, value, headers=()):
        fields = {"topic": TOPIC, "partition": 0, "timestamp": 1000 + offset}
        return SimpleNamespace(offset=offset, value=value, headers=headers, **fields)

    other = await refuse(at(5, b"older")) if topic_was_recreated else None
    first = await refuse(at(5, b"{}"))
    replays = [await refuse(at(n, b"{}", [(FIRST_POSITION, b"0:5:1005")])) for n in (6, 7)]
    assert replays == [first, first]
    assert first != other


async def store_refused(store, requests, written_at):
    """Takes each request, by its name, from its refusal to its row."""
    appended = []

    async def append(records):
        appended.extend(records)

    error, refused = problem_of(InvalidField("body", "is too long")).body, []
    for name, request in requests.items():
        is_text = isinstance(request, str)
        value = f"{request} {name}" if is_text else json.dumps({**request, "body": name})
        source = RequestRecord.of(record(value.encode(), topic=TOPIC, offset=len(refused)))
        source.timestamp = int(written_at * 1000)
        refused.append((source, error))
    await RefusalWriter(Settings(), SimpleNamespace(append=append)).write(refused)
    read = [record(each.value, headers=dict(each.headers)) for each in appended]
    await store.dead_letters.add([parse_dead_letter(r, "pabal", time.time()) for r in read], 99)


@pytest.mark.parametrize("in_every_app", [False, True])
@pytest.mark.parametrize("is_stored_late", [False, True])
async def test_no_refused_request_keeps_an_erased_persons_data(
    store, engine, is_stored_late, in_every_app
):
    phone = {"phone": "010-2345-6789"}
    requests = {
        "<alone>": {"to": [KIM]},
        **{f"<second {n}>": {"to": [LEE, KIM]} for n in range(120)},
        "<by phone>": {"to": [LEE, phone]},
        "<two fields>": {"to": [LEE | phone]},
        "<no list>": {"to": KIM},
        "<too many>": {"to": [*({"user": f"u{n}"} for n in range(1000)), KIM]},
        "<malformed>": '{"to": [{"user": "kim"}]',
        "<other app's phone>": {"app": "rider", "to": [phone]},
        "<other app's user>": {"app": "rider", "to": [LEE, KIM]},
        "<others>": {"to": [LEE, {"user": "park"}]},
    }
    await store.users.put("default", "kim", UserProfile(phone="+821023456789"))
    written_at = time.time() - 5
    if not is_stored_late:
        await store_refused(store, requests, written_at)
    await UserEraser(store.database, 999).erase("default", "kim", in_every_app=in_every_app)
    if is_stored_late:
        await store_refused(store, requests, written_at)
    await store_refused(store, {"<came back>": {"to": [KIM]}}, time.time() + 1)

    with engine.connect() as connection:
        stored = b"".join(filter(None, connection.scalars(select(dead_letters.c.original))))
    kept = {"<others>", "<other app's user>", "<came back>"}
    kept |= set() if in_every_app else {"<other app's phone>"}
    assert {name for name in [*requests, "<came back>"] if name.encode() in stored} == kept
