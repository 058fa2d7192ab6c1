"""The requests of a batch become the same messages and events as they would one by one."""

import random
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count
from types import SimpleNamespace

import pytest

from pabal.delivery.intake.accepting import Intake, Origin
from pabal.delivery.intake.requests import MessageRequest, Recipient
from pabal.delivery.intake.validation import Target, ValidRequest
from pabal.domain.messages import Content
from pabal.domain.shared_records import SharedRecord, decode_messages
from pabal.framework.backends import open_backends
from pabal.framework.event_records import decode_events
from pabal.settings import load_settings

ORIGIN = Origin("orders", 1_800_000_000_000, (60, 600, 6000), campaign="spring")
DIFFERENCES = [
    {},
    {"app": "riders"},
    {"ttl": 5},
    {"reference": "order-7"},
    {"ordering_key": "order-7"},
    {"keep_content": True},
    {"template": "arrived"},
    {"category": "orders"},
    {"send_at": datetime(2020, 1, 1, tzinfo=UTC)},
]


def batch(rng):
    users = (f"user-{n}" for n in count())
    for fields in rng.choices(DIFFERENCES, k=40):
        lane = rng.choice(["bulk", "bulk", "bulk", "realtime"])
        for _ in range(rng.randint(1, 4)):
            to, body = [next(users) for _ in range(rng.randint(1, 2))], f"text {rng.random()}"
            request = MessageRequest("push", list(map(Recipient, to)), body=body, **fields)
            targets = [Target("user", user, "push", None, Content(body=body), ()) for user in to]
            yield ValidRequest(request, lane, targets, 0)


async def accepted(settings, backends, batches):
    """Return the ids, and by id the messages and the events, that the batches become."""
    message_ids, messages, events = [], [], []

    async def append(records):
        for record in records:
            if record.topic.endswith(".events"):
                found = decode_events(record.value)
                events.extend(found.accepted.events() if found.accepted else found.batch.accepted)
            else:
                found = decode_messages(record.value)
                messages.extend(found.messages() if type(found) is SharedRecord else [found])

    log = SimpleNamespace(append=append)
    intake, serials = Intake(settings, replace(backends, intake_log=log)), count(1)
    for requests in batches:
        message_ids += await intake.append(ORIGIN, requests, serials)
    assert len(message_ids) == len(messages) == len(events)
    return message_ids, {each.id: each for each in messages}, {each.id: each for each in events}


@pytest.mark.parametrize("seed", range(3))
async def test_a_batch_is_accepted_as_its_requests_would_be_one_by_one(tmp_path, seed):
    (tmp_path / "pabal.toml").write_text("")
    settings = load_settings(tmp_path / "pabal.toml", {})
    requests = list(batch(random.Random(seed)))
    async with open_backends(settings) as backends:
        one_by_one = await accepted(settings, backends, [[each] for each in requests])
        assert await accepted(settings, backends, [requests]) == one_by_one
