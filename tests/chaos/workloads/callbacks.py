"""A dozen callers with a little traffic each, whose webhooks fail now and then."""

import asyncio
import itertools
from contextlib import suppress

from pabal.client import BadCallback, verify_callback
from tests.callbacks.receiver import Reply, open_receiver
from tests.chaos.callers import NEW_TOKEN, Caller, Push
from tests.chaos.waiting import wait_for
from tests.chaos.workloads.base import Workload
from tests.support.feature_checks import Callback, check_callbacks
from tests.support.guarantees import GuaranteeBroken

_CALLERS = 12
_FAILS_EVERY = 20


class Callbacks(Workload):
    interval = 0.5

    async def install(self, stack):
        self._callers = [await Caller.create(self.rig, f"team-{n}") for n in range(_CALLERS)]
        self._turns = itertools.cycle(self._callers)
        self._receiver = await stack.enter_async_context(open_receiver())
        self._receiver.answer = self._answer
        self._messages, self._caller_of, self._heard, self._secrets = [], {}, [], {}

    async def prepare(self, faults):
        for caller in self._callers:
            body = {"url": f"{self._receiver.url}/{caller.name}"}
            callback = await self.rig.call("PUT", f"/v1/callbacks/{caller.name}", body)
            self._secrets[caller.name] = callback["secret"]

    async def step(self):
        caller = next(self._turns)
        pushes = [Push(self.new_name(), kind, new()) for kind, new in NEW_TOKEN.items()]
        messages = await caller.send(pushes)
        self.note(messages)
        self._messages += messages
        self._caller_of |= {message.id: caller.name for message in messages}

    async def finish(self):
        async def are_all_told():
            self._statuses = await self.statuses_of(self._messages)
            with suppress(GuaranteeBroken):
                self.check([], [])
                return True
            await asyncio.sleep(1)
            return False

        await wait_for(are_all_told)

    def check(self, received, arrivals):
        check_callbacks(self._caller_of, self._statuses.get, self._heard)

    async def _answer(self, request):
        caller, is_signed = request.path.removeprefix("/"), True
        try:
            verify_callback(self._secrets[caller], request.headers, request.body)
        except BadCallback:
            is_signed = False
        is_acknowledged = len(self._heard) % _FAILS_EVERY > 0
        webhook_id = request.headers["webhook-id"]
        self._heard.append(Callback(caller, webhook_id, request.data, is_signed, is_acknowledged))
        return Reply(204 if is_acknowledged else 503)
