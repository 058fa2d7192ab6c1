"""An endpoint is declared once. Its guard, its decoding and its OpenAPI entry all follow."""

from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from pabal.api.auth import Keyring, Scope
from pabal.api.problems import Problem
from pabal.domain.field_errors import invalid_field
from pabal.store import ApiKey

MAX_BODY_BYTES = 8 * 1024 * 1024


class Call(NamedTuple):
    request: Request
    key: ApiKey
    body: Any


@dataclass(frozen=True)
class Endpoint:
    """The handler is a method of a group of routes. It returns `returns`, or a whole `Response`.

    Its name is the operation's id, and its docstring the description.
    """

    method: str
    path: str
    handler: Callable[[Call], Awaitable[object]]
    scope: Scope
    status: int
    takes: type | None = None
    returns: type | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    query: Mapping[str, str] = field(default_factory=dict)
    media_type: str | None = None
    """What the handler answers with, if it returns a `Response` that is not JSON."""
    upload: str | None = None
    """The media type of a body of any size, which the handler streams from the request."""

    async def respond(self, request: Request, keyring: Keyring) -> Response:
        key = await keyring.caller(request.headers.get("authorization", ""))
        return await self.serve(request, key)

    async def serve(self, request: Request, key: ApiKey) -> Response:
        """Runs it for a caller who is known already. Raises what `problems.explain` answers."""
        if self.scope not in key.scopes and "admin" not in key.scopes:
            raise Problem(403, "forbidden", f"This API key lacks the scope `{self.scope}`.")
        body = self.takes and _decode(await read_body(request), self.takes)
        answer = await self.handler(Call(request, key, body))
        if isinstance(answer, Response):
            return answer
        if self.returns is None:
            return Response(status_code=self.status)
        return json_response(answer, self.status)


def json_response(answer: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(answer), status, media_type="application/json")


async def read_body(request: Request) -> bytes:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                detail = f"The request body is over {MAX_BODY_BYTES:,} bytes."
                raise Problem(413, "body_too_large", detail)
    except ClientDisconnect:
        raise Problem(400, "malformed_json", "The request body was cut short.") from None
    return bytes(body)


def _decode(body: bytes, shape: type) -> object:
    try:
        return msgspec.json.decode(body.removeprefix(BOM_UTF8), type=shape)
    except msgspec.ValidationError as error:
        raise invalid_field(error) from None
    except msgspec.DecodeError as error:
        raise Problem(400, "malformed_json", f"The request body is not JSON: {error}") from None
    except UnicodeDecodeError:
        raise Problem(400, "malformed_json", "The request body is not UTF-8.") from None
    except RecursionError:
        raise Problem(400, "malformed_json", "The request body is nested too deeply.") from None
