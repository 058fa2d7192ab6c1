"""What callbacks, limits, digests, campaigns and request topics promise, each as a check.

They follow the conventions of `tests.support.guarantees`.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

from tests.support.guarantees import _require, _some


class Callback(NamedTuple):
    """A request that came to this caller's webhook."""

    caller: str
    webhook_id: str
    data: dict
    is_signed: bool = True
    is_acknowledged: bool = True


def check_callbacks(caller_of, status_of, heard):
    """Each message's caller, and no other, acknowledged a signed callback with its final status.

    `caller_of` is by message id, and `heard` has every `Callback`. A repeat keeps its `webhook-id`.
    """
    offenders, told, webhook_ids = [], set(), {}
    for one in heard:
        message_id = one.data["id"]
        news = message_id, *_outcome(one.data)
        if not one.is_signed:
            offenders.append(f"{news} did not have {one.caller}'s signature")
        if caller_of.get(message_id, one.caller) != one.caller:
            offenders.append(f"{news} of {caller_of[message_id]} went to {one.caller}")
        if webhook_ids.setdefault(news, one.webhook_id) != one.webhook_id:
            offenders.append(f"{news} came under two webhook ids")
        if one.is_acknowledged:
            told.add(news)
    for message_id, caller in _some(caller_of).items():
        status = status_of(message_id)
        if not status or (message_id, *_outcome(status)) not in told:
            offenders.append(f"{caller} was never told that {message_id} is {status}")
    _require("callbacks", offenders)


def check_recipient_limit(offered, status_of, arrivals, count):
    """Each token got at most `count` messages, and none was suppressed that would have fitted.

    `offered` has each token's message ids, with None for one whose request failed, and which may
    have been counted. All were sent within one period of the limit.
    """
    tried, offenders = defaultdict(set), []
    for arrival in arrivals:
        tried[arrival.token].add(arrival.n)
    for token, message_ids in _some(offered).items():
        statuses = [key and (status_of(key) or {}).get("status") for key in message_ids]
        stopped = statuses.count("suppressed")
        if len(tried[token]) > count:
            offenders.append(f"{token} got {len(tried[token])}, over the limit of {count}")
        elif stopped and len(statuses) - stopped < count:
            offenders.append(f"{token} had room for more: {statuses}")
    _require("recipient limit", offenders)


def check_digests(digest_of, texts):
    """Every message joined one digest, which listed exactly its messages, oldest first.

    `digest_of` has, oldest first, each message's `n` and the digest that its status names. `texts`
    has the items that each arrival listed, under the arrival's `n`: that of its newest message.
    """
    offenders, members = [], defaultdict(list)
    for n, digest in _some(digest_of).items():
        members[digest].append(n)
    offenders += [f"n={n} joined no digest" for n in members.pop(None, ())]
    due = {items[-1]: items for items in members.values()}
    for n, listings in texts.items():
        offenders += [
            f"n={n} listed {items}, and not {due.get(n)}"
            for items in listings
            if items != due.get(n)
        ]
    _require("digests", offenders)


def check_campaign(recipients, rows, progress, status_of):
    """It finished, with one message for each recipient, and its counts are those of its messages.

    `rows` are those of its export, and `progress` is the body of `GET /v1/campaigns/{id}`.
    """
    wanted, got = Counter(_some(recipients)), Counter(row["recipient"] for row in rows if row["id"])
    offenders = [f"{recipient} has no message" for recipient in wanted - got]
    offenders += [f"{recipient} has a message too many" for recipient in got - wanted]
    if progress["state"] != "finished":
        offenders.insert(0, f"it is {progress['state']}")
    statuses = Counter((status_of(row["id"]) or {}).get("status") for row in rows)
    if +Counter(progress["counts"]) != statuses:
        offenders.insert(0, f"it counts {progress['counts']}, but has {dict(statuses)}")
    _require(f"campaign {progress['id']}", offenders)


def check_request_records(recipients, found):
    """Each record of a request topic became one message for each recipient, and no more came.

    Both are by the records' references: the number of `recipients`, and the ids `found` in history.
    """
    offenders = [
        f"{reference} had {recipients.get(reference, 0)} recipients, and became {ids}"
        for reference in sorted(_some(recipients).keys() | found.keys(), key=str)
        if len(ids := found.get(reference, [])) != recipients.get(reference, 0)
    ]
    _require("request topics", offenders)


def _outcome(status):
    return status["status"], status["final"], status.get("reason")
