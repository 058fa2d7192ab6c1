"""/v1/callbacks: where each caller is told what became of its messages."""

import asyncio
import re
import time
from datetime import datetime
from ipaddress import IPv6Address
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict

from pabal.callbacks.payload import new_secret
from pabal.callbacks.store import Callback, CallbackStore
from pabal.domain.messages import InvalidField
from pabal.framework.http.endpoints import Call, Endpoint
from pabal.framework.http.problems import Problem
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import REFRESH_INTERVAL, Wiring
from pabal.infra.request_fields import Parameter, RequestBody, parameter
from pabal.infra.times import optional_utc_datetime, utc_datetime
from pabal.keys.store import KeyStore
from pabal.settings.table import DAY

_URL = re.compile(
    r"https?://([\w.-]+|\[(?P<ipv6>[0-9A-Fa-f:]+)\])(:(?P<port>[0-9]{1,5}))?"
    r"([/?][\w.~%!$&'()*+,;=:@/?-]*)?",
    re.ASCII,
)
Overlap = Annotated[int, Meta(ge=0, le=30 * DAY)]
_OVERLAP_QUERY = {
    "overlap": Parameter(Overlap, "Seconds for which earlier secrets sign too; a day if left out.")
}


class CallbackRequest(RequestBody, frozen=True):
    url: Annotated[str, Meta(max_length=2000, description="Redirects are not followed.")]


class CallbackView(Struct):
    caller: str
    url: str
    set_by: str
    set_at: datetime
    old_secrets_until: datetime | None
    waiting: Annotated[int, Meta(description="Messages that the receiver has yet to hear of.")]
    last_failure: str | None
    last_failed_at: datetime | None


class CallbackWithSecret(CallbackView):
    secret: Annotated[str, Meta(description="Only when it is new. It cannot be had again.")] | None


class CallbackViews(Struct):
    items: list[CallbackView]


class CallbackRoutes(RouteGroup):
    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._keys = KeyStore(self.database)
        self._callbacks = CallbackStore(self.database)

    def endpoints(self) -> list[Endpoint]:
        one, shown = "/v1/callbacks/{caller:path}", CallbackWithSecret
        rotate = self.rotate_callback_secret
        return [
            Endpoint(
                "GET", "/v1/callbacks", self.list_callbacks, "admin", 200, None, CallbackViews
            ),
            Endpoint(
                "POST", f"{one}/rotate", rotate, "admin", 200, None, shown, {}, _OVERLAP_QUERY
            ),
            Endpoint("PUT", one, self.put_callback, "admin", 200, CallbackRequest, shown),
            Endpoint("GET", one, self.get_callback, "admin", 200, returns=CallbackView),
            Endpoint("DELETE", one, self.delete_callback, "admin", 204),
        ]

    async def put_callback(self, call: Call) -> CallbackWithSecret:
        """Set the address for a caller, which is a key's name. A change keeps the secret."""
        caller, secret = _caller(call), new_secret()
        _check_url(call.body.url)
        if all(key.name != caller for key in await self._keys.list()):
            raise Problem(404, "not_found", "No API key has this name.", "caller")
        stored = await self._callbacks.put(
            caller, call.body.url, secret, call.key.name, time.time()
        )
        if stored.secret != secret:
            return CallbackWithSecret(**asdict(await self._view(stored)), secret=None)
        await asyncio.sleep(REFRESH_INTERVAL)  # So that it holds for a message sent right after.
        return CallbackWithSecret(**asdict(await self._view(stored)), secret=secret)

    async def rotate_callback_secret(self, call: Call) -> CallbackWithSecret:
        """Make a new secret. For a while, callbacks carry a signature by the earlier one too."""
        overlap = parameter(call.request.query_params.get("overlap", str(DAY)), "overlap", Overlap)
        now = time.time()
        stored = await self._callbacks.rotate(_caller(call), new_secret(), now, now + overlap)
        if stored is None:
            raise _not_found()
        return CallbackWithSecret(**asdict(await self._view(stored)), secret=stored.secret)

    async def get_callback(self, call: Call) -> CallbackView:
        """Get a caller's callback address, its backlog and its last failure."""
        caller = _caller(call)
        for callback in await self._callbacks.all():
            if callback.caller == caller:
                return await self._view(callback)
        raise _not_found()

    async def list_callbacks(self, _: Call) -> CallbackViews:
        """List every caller's callback, by the caller's name."""
        return CallbackViews([await self._view(one) for one in await self._callbacks.all()])

    async def delete_callback(self, call: Call) -> None:
        """Stop a caller's callbacks, and forget its secrets. Harmless if it has none."""
        await self._callbacks.delete(_caller(call))

    async def _view(self, callback: Callback) -> CallbackView:
        ends = [until for _, until in callback.old_secrets if until > time.time()]
        return CallbackView(
            callback.caller,
            callback.url,
            callback.set_by,
            utc_datetime(callback.set_at),
            optional_utc_datetime(max(ends, default=None)),
            await self._callbacks.waiting(callback.caller),
            callback.last_failure,
            optional_utc_datetime(callback.last_failed_at),
        )


def _caller(call: Call) -> str:
    return str(parameter(call.request.path_params["caller"], "caller"))


def _check_url(url: str) -> None:
    match = _URL.fullmatch(url)
    if not match or not 0 < int(match["port"] or 443) < 65536:
        reason = "must be like https://host/path, percent-encoded, with no password or fragment"
        raise InvalidField("url", reason)
    try:
        IPv6Address(match["ipv6"] or "::")
    except ValueError:
        raise InvalidField("url", "must have an IPv6 address between its brackets") from None


def _not_found() -> Problem:
    return Problem(404, "not_found", "This caller has no callback.", "caller")
