"""Reads a request's body, within its limits. Raises `Problem` or `InvalidField`."""

from codecs import BOM_UTF8

import msgspec
from starlette.requests import ClientDisconnect, Request

from pabal.api.problems import Problem
from pabal.domain.documents import MAX_VALUES, is_crowded
from pabal.domain.field_errors import invalid_field

MAX_BODY_BYTES = 8 * 1024 * 1024


def declared_length(request: Request) -> int:
    # The server lets through more leading zeros than `int` takes.
    return int(request.headers.get("content-length", "").strip().lstrip("0") or 0)


async def read_body(request: Request, limit: int = MAX_BODY_BYTES) -> bytes:
    """One that is declared too long is refused unread."""
    if declared_length(request) > limit:
        raise _too_large(f"is over {limit:,} bytes")
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise _too_large(f"is over {limit:,} bytes")
    except ClientDisconnect:
        raise Problem(400, "malformed_json", "The request body was cut short.") from None
    return bytes(body)


def decode_body(body: bytes, shape: type) -> object:
    if is_crowded(body):
        raise _too_large(f"has over {MAX_VALUES:,} values")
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


def _too_large(how: str) -> Problem:
    return Problem(413, "body_too_large", f"The request body {how}.")
