"""Declares an API endpoint once, for authorisation, decoding, auditing and OpenAPI alike."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar, cast, runtime_checkable

import msgspec
from msgspec.structs import asdict
from starlette.requests import Request
from starlette.responses import Response

from pabal.audit.rules import Actor, Via
from pabal.audit.store import AuditStore
from pabal.framework.http.bodies import decode_body, read_body
from pabal.framework.http.memory_budget import RequestMemory
from pabal.framework.http.problems import Problem, problem_of
from pabal.infra import json_documents
from pabal.infra.field_errors import invalid_field
from pabal.infra.request_fields import Parameters
from pabal.keys.auth import Keyring
from pabal.keys.rules import Scope
from pabal.keys.store import ApiKey

Shape = TypeVar("Shape")


class Call(msgspec.Struct, frozen=True):
    """What a handler receives: the request, the caller's API key and the decoded body."""

    request: Request
    key: ApiKey
    body: Any
    via: Via = "api"

    @property
    def actor(self) -> Actor:
        """Who is calling, for the audit trail."""
        return Actor(self.key.name, self.via, self.key.id)


@runtime_checkable
class _AuditedGroup(Protocol):
    audit: AuditStore


@dataclass(frozen=True)
class Endpoint:
    """One method and path of the API, and the handler that serves it.

    The handler must be a method of a `RouteGroup`, whose audit store records the call. It receives
    a body of the type `takes`, and returns the type `returns` or a whole `Response`. In OpenAPI,
    its name is the operation's id and its docstring the description.
    """

    method: str
    path: str
    handler: Callable[[Call], Awaitable[object]]
    scope: Scope
    status: int
    takes: type | None = None
    returns: type | None = None
    headers: Parameters = field(default_factory=dict)
    query: Parameters = field(default_factory=dict)
    in_path: Parameters = field(default_factory=dict)
    """Those of the path's parameters that are not just any text."""
    media_type: str | None = None
    """The media type of the response, if the handler returns a `Response` that is not JSON."""
    upload: str | None = None
    """The media type of a body of any size, which the handler streams from the request."""
    is_audited: bool = False
    """Audit every call. By default only changes made by an admin or in the console are audited."""
    changes_nothing: bool = False
    """It only reads although it is not a GET, so it is not audited as a change."""
    decode: Callable[[bytes], object] | None = None
    """Decodes the body in its own way, in which case `takes` only documents it."""
    _audit: AuditStore = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        """Find the handler's audit store now, so that a missing one fails at start-up."""
        group = getattr(self.handler, "__self__", None)
        if not isinstance(group, _AuditedGroup):
            raise TypeError(f"{self.method} {self.path} needs a method of a group of routes")
        object.__setattr__(self, "_audit", group.audit)

    async def respond(self, request: Request, keyring: Keyring) -> Response:
        """Authenticate the request by its `Authorization` header, and serve it."""
        key = await keyring.caller(request.headers.get("authorization", ""))
        return await self.serve(request, key, "api")

    async def serve(self, request: Request, key: ApiKey, via: Via = "console") -> Response:
        """Check the scope of a caller who is already authenticated, and run the handler.

        Errors are raised, and `problems.error_response` turns them into responses.
        """
        self.authorise(key)
        RequestMemory.of(request).caller = key.name
        if self.is_audited or self._is_operators_change(key, via):
            answer = await self._run_audited(request, key, via)
        else:
            answer = await self.handler(await self._call(request, key, via))
        if isinstance(answer, Response):
            return answer
        if self.returns is None:
            return Response(status_code=self.status)
        return json_response(answer, self.status)

    def authorise(self, key: ApiKey) -> None:
        """Refuse a key that lacks the scope. `read` allows any GET that needs no admin."""
        is_read = self.method == "GET"
        may_read = is_read and "read" in key.scopes and self.scope != "admin"
        if not (self.scope in key.scopes or key.is_admin or may_read):
            raise Problem(403, "forbidden", f"This API key lacks the scope `{self.scope}`.")
        if not is_read and self.scope != "send" and key.is_test:
            detail = "A test key can send and read. It cannot change real users or settings."
            raise Problem(403, "test_key", detail)

    def _is_operators_change(self, key: ApiKey, via: Via) -> bool:
        may_act_for_another_caller = "{id}" in self.path and key.is_admin
        is_change = self.method != "GET" and not self.changes_nothing
        return is_change and (
            self.scope == "admin" or via == "console" or may_act_for_another_caller
        )

    async def _call(self, request: Request, key: ApiKey, via: Via) -> Call:
        if self.decode:
            return Call(request, key, self.decode(await read_body(request)), via)
        body = self.takes and decode_body(await read_body(request), self.takes)
        return Call(request, key, body, via)

    async def _run_audited(self, request: Request, key: ApiKey, via: Via) -> object:
        actor, action = Actor(key.name, via, key.id), self.handler.__name__
        # The user id is left out, as the audit trail outlives a user's erasure.
        named = request.path_params | {"user": "{user}"}
        target = f"{self.method} {self.path.replace(':path}', '}').format_map(named)}"
        async with self._audit.recording(actor, action, target, _code_of) as details:
            details |= {q: request.query_params.get(q) for q in self.query}
            call = await self._call(request, key, via)
            details |= asdict(call.body) if isinstance(call.body, msgspec.Struct) else {}
            answer = await self.handler(call)
            if created_id := getattr(answer, "id", None):
                details["id"] = created_id
            return answer


def _code_of(error: Exception) -> str:
    return problem_of(error).body.code


def query_of(call: Call, shape: type[Shape]) -> Shape:
    """Decode the query string into the type `shape`, validated as a body would be.

    A parameter with an empty value counts as absent. Raises `InvalidField`.
    """
    given = {name: value for name, value in call.request.query_params.items() if value}
    try:
        return cast(Shape, json_documents.convert(given, shape, strict=False))
    except msgspec.ValidationError as error:
        raise invalid_field(error) from None


def json_response(answer: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(answer), status, media_type="application/json")
