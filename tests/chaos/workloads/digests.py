"""Several messages to each of many users, in a category with a digest."""

import itertools
import re
from collections import defaultdict
from dataclasses import replace

from msgspec import json

from pabal.domain import ids
from tests.chaos.callers import NEW_TOKEN, Caller, Push
from tests.chaos.workloads.base import Workload
from tests.support.feature_checks import check_digests
from tests.support.guarantees import arrivals_of
from tests.support.right_recipient import Ownership

_TEMPLATE = {
    "syntax": "liquid",
    "body": "{% for item in digest.items %}(item {{ item.n }}){% endfor %}",
}
_ITEM = re.compile(r"\(item ([\w-]+)\)")
_MESSAGES = 4


class Digests(Workload):
    """A digest has the `data` of its newest message, and so arrives under that one's `n`."""

    async def install(self, stack):
        self._caller = await Caller.create(self.rig, "digested")
        self._kinds = itertools.cycle(NEW_TOKEN)
        self._pushes, self._originals = {}, []

    async def prepare(self, faults):
        await self.rig.call("PUT", "/v1/categories/likes", {"digest": {"window": 1}})
        await self.rig.call("PUT", "/v1/templates/likes", _TEMPLATE)

    async def step(self):
        kind, user = next(self._kinds), self.new_name()
        token = NEW_TOKEN[kind]()
        self.rig.people.ownerships.append(Ownership(user, token))
        await self.rig.traffic.insist(
            "POST", f"/v1/users/{user}/devices", json.encode({kind: token}), {}
        )
        pushes = [Push(self.new_name(), "user", user, token) for _ in range(_MESSAGES)]
        # Never repeated: were its key lost, the digest would rightly list each item twice.
        accepted = await self._caller.post_once(list(map(_request, pushes)))
        for push, message_id in zip(pushes, accepted, strict=False):
            self._pushes[message_id] = push
            original = push.submitted(message_id, barred=True)
            self._originals.append(replace(original, n=f"{push.n}.original", tokens=()))
            self.note(self._originals[-1:])

    async def finish(self):
        statuses = await self.statuses_of(self._originals)
        self._digest_of, newest = {}, {}
        for message_id, push in sorted(self._pushes.items()):
            self._digest_of[push.n] = digest = (statuses[message_id] or {}).get("digest")
            newest[digest] = push
        self.note(
            push.submitted(digest, accepted_at=ids.accepted_at(digest), may_wait=True)
            for digest, push in newest.items()
            if digest
        )

    def check(self, received, arrivals):
        tokens, texts = {push.device for push in self._pushes.values()}, defaultdict(list)
        for push in (each for each in received if each.token in tokens):
            for arrival in arrivals_of([push]):
                texts[arrival.n].append(_ITEM.findall(str(push.payload)))
        check_digests(self._digest_of, texts)


def _request(push):
    request = push.request(category="likes", template="likes", variables={"n": push.n})
    return {name: value for name, value in request.items() if name not in ("title", "body")}
