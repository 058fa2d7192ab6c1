"""HTTP requests and responses as the simulators see them, whichever version carried them."""

from msgspec import Struct

MAX_BODY = 256 * 1024
"""Reading stops here. The push vendors' own limits are far lower, so such a request is refused."""

JSON_TYPE = ("content-type", "application/json; charset=UTF-8")


class HttpRequest(Struct, gc=False):
    method: str
    path: str
    headers: dict[str, str]
    """By lower-case name."""
    body: bytes = b""
    repeated: frozenset[str] = frozenset()
    """The names of headers that came more than once."""
    stream: int = 0

    @classmethod
    def of(
        cls, method: str, path: str, fields: list[tuple[str, str]], stream: int
    ) -> "HttpRequest":
        request = cls(method, path, dict(fields), stream=stream)
        if len(request.headers) != len(fields):
            names = [name for name, _ in fields]
            request.repeated = frozenset(name for name in names if names.count(name) > 1)
        return request


class HttpResponse(Struct, frozen=True, gc=False):
    status: int
    headers: tuple[tuple[str, str], ...] = ()
    body: bytes = b""
    reason: str | None = None
    """The vendor's code for a refusal, for the record."""
