"""A caller with an API key of its own, and the `bulk` pushes that it sends."""

import asyncio
import secrets
import time
from typing import NamedTuple

from msgspec import json

from pabal.domain import ids
from tests.chaos.traffic import TTL, content_of
from tests.support.guarantees import Submitted
from tests.support.shared_texts import n_within
from tests.support.site import apns_token, fcm_token

NEW_TOKEN = {"fcm": fcm_token, "apns": apns_token}
_MOST_RECIPIENTS = 1000


class Push(NamedTuple):
    """A message to be. `to` is a token or a user, as `kind` says."""

    n: str
    kind: str
    to: str
    device: str | None = None
    """The token that a push to a user should reach."""

    def request(self, **fields):
        request = {"channel": "push", "lane": "bulk", "ttl": TTL, "to": [{self.kind: self.to}]}
        return request | content_of("push", self.n) | fields

    def submitted(self, message_id, **facts):
        user = self.to if self.kind == "user" else None
        usual = {"accepted_at": time.time(), "expires_at": ids.accepted_at(message_id) + TTL}
        tokens = (self.device or self.to,)
        return Submitted(
            self.n, message_id, tokens, "bulk", kind=self.kind, user=user, **usual | facts
        )


def sharing_a_text(text, kind, count):
    """Pushes to new tokens, and the one request for them all."""
    pushes = [Push(n_within(text, place), kind, NEW_TOKEN[kind]()) for place in range(count)]
    return pushes, Push(text, kind, "").request(to=[{kind: push.to} for push in pushes])


class Caller:
    def __init__(self, traffic, name, secret):
        self.name = name
        self._traffic = traffic
        self._headers = {"Authorization": f"Bearer {secret}"}

    @classmethod
    async def create(cls, rig, name):
        _, secret = await rig.store.keys.create(name, ["send"])
        return cls(rig.traffic, name, secret)

    async def post(self, requests):
        """Gives the ids. It repeats the batch, with an `Idempotency-Key`, until it is accepted."""
        headers = self._headers | {"Idempotency-Key": secrets.token_hex()}
        return (await self._traffic.insist(*_batch(requests), headers))["ids"]

    async def post_once(self, requests):
        """Gives the ids, or none after a failure. Then the messages may arrive all the same."""
        answer = await self._traffic.attempt(*_batch(requests), self._headers)
        return answer["ids"] if answer else []

    async def send(self, pushes, **facts):
        """Gives a `Submitted` with these `facts` for each push."""
        accepted = zip(pushes, await self.post([push.request() for push in pushes]), strict=True)
        return [push.submitted(message_id, **facts) for push, message_id in accepted]

    async def flood(self, kind, thousands):
        """Sends full requests of one text, all at once."""

        async def send_one():
            pushes, request = sharing_a_text(secrets.token_hex(5), kind, _MOST_RECIPIENTS)
            accepted = zip(pushes, await self.post([request]), strict=True)
            return [push.submitted(message_id, may_wait=True) for push, message_id in accepted]

        requests = await asyncio.gather(*(send_one() for _ in range(thousands)))
        return [message for messages in requests for message in messages]

    async def send_to_hot_key(self, kind, count):
        """Sends a backlog to one device, under one ordering key."""
        token, key = NEW_TOKEN[kind](), secrets.token_hex(5)
        pushes = [Push(f"{key}.{position}", kind, token) for position in range(count)]
        accepted = await self.post([push.request(ordering_key=key) for push in pushes])
        return [
            push.submitted(accepted[position], group=key, position=position, may_wait=True)
            for position, push in enumerate(pushes)
        ]


def _batch(requests):
    return "POST", "/v1/messages/batch", json.encode({"messages": requests})
