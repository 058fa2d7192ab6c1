"""Callers that post a mix of messages at a steady rate, and the record of every 202."""

import asyncio
import itertools
import secrets
import time
from collections import Counter
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from random import Random
from typing import NamedTuple

import httpx
from msgspec import json

from pabal.domain import ids
from tests.support.guarantees import Permission, Submitted
from tests.support.shared_texts import n_within
from tests.support.site import fcm_token, phone

TTL, SHORT_TTL = 900, 3
ALIMTALK = {
    "body": "주문이 도착했습니다 [n=#{n}]",
    "alimtalk": {"solapi": "KA01TP1", "nhn": "arrived"},
}
NOT_IN_USE = [phone() for _ in range(20)]

_KEYED_CALLERS = 4
_CHAINS = 40
"""Of each ordered kind, for each caller. A key's backlog drains one at a time, so it takes many."""
_CONSENT_LASTS = 2
_PATIENCE = 8
"""Seconds that a caller waits for an answer: more than intake waits for Kafka."""


class Kind(NamedTuple):
    lane: str
    channel: str
    to: str
    ordered: bool = False
    ttl: int = TTL
    scheduled: bool = False
    falls_back: bool = False
    """To a text. Half of these go to a user with no device, or to a number not in use."""
    withdraws: bool = False
    """To the device whose owner is just about to withdraw consent, or just has."""
    one_text: bool = False
    """All the messages of this kind in a batch are one request, with one text."""


_URGENT = {Kind("realtime", "push", "fcm"): 10, Kind("realtime", "push", "apns"): 10}
_MIX = {
    **_URGENT,
    Kind("realtime", "push", "fcm", ttl=SHORT_TTL): 2,
    Kind("realtime", "push", "apns", ttl=SHORT_TTL): 2,
    Kind("realtime", "push", "fcm", ordered=True): 5,
    Kind("realtime", "push", "apns", ordered=True): 4,
    Kind("realtime", "push", "user"): 2,
    Kind("realtime", "push", "user", falls_back=True): 2,
    Kind("realtime", "push", "user", ordered=True): 4,
    Kind("realtime", "push", "user", ttl=SHORT_TTL): 1,
    Kind("realtime", "sms", "phone"): 1,
    Kind("realtime", "sms", "phone", ttl=SHORT_TTL): 1,
    Kind("realtime", "sms", "user", ordered=True): 1,
    Kind("realtime", "alimtalk", "phone", falls_back=True): 1,
    Kind("bulk", "push", "fcm"): 6,
    Kind("bulk", "push", "apns"): 6,
    Kind("bulk", "push", "fcm", one_text=True): 8,
    Kind("bulk", "push", "apns", one_text=True): 8,
    Kind("bulk", "push", "user", one_text=True): 4,
    Kind("bulk", "push", "fcm", scheduled=True): 1,
    Kind("bulk", "push", "apns", ttl=SHORT_TTL): 1,
    Kind("bulk", "push", "apns", ordered=True): 4,
    Kind("bulk", "push", "user"): 3,
    Kind("bulk", "push", "user", ordered=True): 2,
    Kind("bulk", "alimtalk", "user"): 1,
    Kind("bulk", "email", "email"): 1,
    Kind("ad", "push", "user"): 2,
    Kind("ad", "push", "user", one_text=True): 4,
    Kind("ad", "push", "fcm", withdraws=True): 2,
    Kind("ad", "sms", "user"): 1,
}
"""One request's hundred messages, so that every path is tried by every request."""


class Traffic:
    """Four callers repeat a request with its `Idempotency-Key` until it is accepted.

    Their requests mix lanes, and so get 503 while Redis is unavailable. A fifth sends only realtime
    pushes, with no key, and is accepted even then. It never repeats, so what it is refused may
    arrive all the same, and is not in `submitted`.
    """

    def __init__(self, http, fleet, people, seed):
        self.rate = 0.0
        """Messages a second. It may be changed at any time."""
        self.submitted = []
        """In the order of their 202s."""
        self.answers = Counter()
        """By status, or by the name of the error."""
        self.unordered_lanes = set()
        """No message gets an ordering key in these."""
        self.longest_ttl = TTL
        self._http, self._fleet, self._people = http, fleet, people
        self._random = Random(seed)
        self._numbers = itertools.count()
        self._run = secrets.token_hex(2)
        self._last_accepted = {}
        self._withdrawing = fcm_token()
        self._stopping = False

    @asynccontextmanager
    async def flowing(self, rate, only=None):
        """On leaving, each caller first sees its last request through. `only` is one `Kind`."""
        self.rate, self._stopping = rate, False
        callers = [(_MIX, True)] * _KEYED_CALLERS + [(_URGENT, False)]
        if only:
            callers = [({only: 200}, True)] * _KEYED_CALLERS
        a_round = sum(sum(mix.values()) for mix, _ in callers)
        self._last_accepted = dict.fromkeys(range(len(callers)), 0.0)
        async with asyncio.TaskGroup() as tasks:
            for number, (mix, is_keyed) in enumerate(callers):
                tasks.create_task(self._call(number, mix, is_keyed, a_round))
            if not only:
                tasks.create_task(self._agree_and_withdraw())
            yield self
            self._stopping = True

    def all_accepted_since(self, moment):
        """Whether every caller has had a 202 since then."""
        return min(self._last_accepted.values()) > moment

    async def _call(self, caller, mix, is_keyed, a_round):
        kinds = [kind for kind, count in mix.items() for _ in range(1 if kind.one_text else count)]
        await asyncio.sleep(caller / len(self._last_accepted) * a_round / self.rate)
        while not self._stopping:
            began = time.monotonic()
            self._random.shuffle(kinds)
            requests, drafts = [], []
            for kind in kinds:
                request, its_drafts = self._request_of(caller, kind, mix[kind])
                requests.append(request)
                drafts += its_drafts
            body = json.encode({"messages": requests})
            headers = {"Idempotency-Key": secrets.token_hex()} if is_keyed else {}
            post = self.insist if is_keyed else self.attempt
            if answer := await post("POST", "/v1/messages/batch", body, headers):
                self._last_accepted[caller] = now = time.time()
                self.submitted += map(_noted, drafts, answer["ids"], itertools.repeat(now))
            await asyncio.sleep(began + a_round / self.rate - time.monotonic())

    async def _agree_and_withdraw(self):
        async def answer(token, ads):
            consent = {"to": {"fcm": token}, "channel": "push", "ads": ads, "night": ads}
            # With its time, a copy that lands late cannot undo a later answer.
            body = json.encode(consent | {"at": datetime.now(UTC)})
            await self.insist("PUT", "/v1/consents", body, {})

        while not self._stopping:
            token = fcm_token()
            await answer(token, ads=True)
            self._withdrawing = token
            await asyncio.sleep(_CONSENT_LASTS)
            await answer(token, ads=False)
            self._people.permissions[token] = Permission(night=True, until=time.time())

    async def insist(self, *request):
        """Repeats `attempt` until it succeeds."""
        while (answer := await self.attempt(*request)) is None:
            await asyncio.sleep(0.25)
        return answer

    async def attempt(self, method, path, body, headers):
        """The answer's JSON, or None after a failure that a caller should expect."""
        if not self._fleet.serving:
            return None
        url = self._random.choice(self._fleet.serving).url + path
        headers = headers | {"Content-Type": "application/json"}
        try:
            answer = await self._http.request(
                method, url, content=body, headers=headers, timeout=_PATIENCE
            )
        except httpx.TransportError as error:
            self.answers[type(error).__name__] += 1
            return None
        self.answers[answer.status_code] += 1
        assert answer.status_code in (200, 202, 204, 503), answer.text
        return json.decode(answer.content or b"{}") if answer.is_success else None

    def _request_of(self, caller, kind, recipients):
        """A request, and the draft of each of its messages."""
        if not kind.one_text:
            draft = self._draft(caller, kind)
            return draft[0], [draft]
        text = f"{self._run}.{next(self._numbers)}"
        drafts = [
            self._draft(caller, kind, n_within(text, place), person)
            for place, person in enumerate(self._random.sample(self._people, recipients))
        ]
        to = [request["to"][0] for request, *_ in drafts]
        return drafts[0][0] | content_of(kind.channel, text) | {"to": to}, drafts

    def _draft(self, caller, kind, n=None, person=None):
        position = next(self._numbers)
        if kind.ttl > self.longest_ttl:
            kind = kind._replace(ttl=self.longest_ttl)
        if kind.lane in self.unordered_lanes:
            kind = kind._replace(ordered=False)
        n = n or f"{self._run}.{position}"
        request = {"channel": kind.channel, "lane": kind.lane, "ttl": kind.ttl}
        request |= content_of(kind.channel, n)
        chain = caller * _CHAINS + self._random.randrange(_CHAINS) if kind.ordered else None
        misses = kind.falls_back and self._random.random() < 0.5
        if kind.to == "user":
            people = self._people.without_devices if misses else self._people
            person = person or (self._random.choice(people) if chain is None else people[chain])
            to, tokens, number = person.name, person.tokens(kind.channel), person.phone
            barred = kind.lane == "ad" and person.stance.bars(kind.channel)
        else:
            to = _address(kind.to, position + 1000 if chain is None else chain)
            if misses or kind.withdraws:
                to = self._random.choice(NOT_IN_USE) if misses else self._withdrawing
            tokens, number, barred = (to,), to, kind.withdraws
        if fallback := number if kind.falls_back else None:
            request["fallback"] = ["sms"]
        request["to"] = [{kind.to: to}]
        if kind.ordered:
            request["ordering_key"] = f"chain-{chain}"
        send_at = round(time.time() + 1, 3) if kind.scheduled else None
        if send_at:
            request["send_at"] = datetime.fromtimestamp(send_at, UTC)
        group = (kind.channel, to) if kind.ordered else None
        return request, kind, send_at, (n, tokens, group, position, barred, fallback)


def _noted(draft, message_id, now):
    request, kind, send_at, (n, tokens, group, position, barred, fallback) = draft
    expires_at = (send_at or ids.accepted_at(message_id)) + kind.ttl
    facts = kind.channel, kind.to, barred, fallback, request["to"][0].get("user")
    return Submitted(n, message_id, tokens, kind.lane, group, position, now, expires_at, *facts)


def content_of(channel, n):
    if channel == "push":
        return {"title": "Order", "body": f"On its way [n={n}]", "data": {"n": n}}
    if channel == "alimtalk":
        return {"template": "chaos", "variables": {"n": n}}
    return {"body": f"On its way [n={n}]"} | ({"title": "Order"} if channel == "email" else {})


def _address(kind, number):
    if kind == "phone":
        return phone()
    return {"fcm": "fcm:{:0140}", "apns": "{:064x}", "email": "to-{}@example.com"}[kind].format(
        number
    )
