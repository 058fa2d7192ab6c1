"""Reads a Redis URL, whose scheme says whether it names a server, Sentinels or a proxy. No I/O."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from redis.asyncio.connection import parse_url

_SCHEME = re.compile(r"(?P<scheme>rediss?)(\+(?P<kind>sentinel|proxy))?://", re.IGNORECASE)
_SENTINEL_PATH = re.compile(r"/(?P<name>[^/]+)(?P<database>/[0-9]+)?/?")
_SENTINEL_PORT = 26379
_ENCODING = "with special characters in the password percent-encoded"
_SERVER_FORM = (
    "the Redis URL must read redis://[user:password@]host[:port][/db], rediss://… or"
    f" redis+proxy://…, {_ENCODING}"
)
_SENTINEL_FORM = (
    "the Redis URL must read redis+sentinel://[user:password@]host[:port],host[:port]/name[/db],"
    f" where name is the primary's in Sentinel, and {_ENCODING}"
)


@dataclass(frozen=True, repr=False)
class RedisAddress:
    """Where Redis is, and how to sign in to it."""

    kind: Literal["server", "sentinel", "proxy"]
    """A `server` may be any node of a cluster."""
    url: str
    """The same URL as redis-py reads it. With Sentinel, its host is only the first Sentinel."""
    options: dict[str, Any]
    """What the URL gives a connection to the server, the proxy or Sentinel's primary."""
    sentinels: list[tuple[str, int]] = field(default_factory=list)
    sentinel_options: dict[str, Any] = field(default_factory=dict)
    primary_name: str = ""

    def without_passwords(self, text: str) -> str:
        """Mask the passwords in an error's text. A server that does not know AUTH quotes them."""
        for options in (self.options, self.sentinel_options):
            if password := options.get("password"):
                text = text.replace(password, "***")
        return text


def parse_address(url: str) -> RedisAddress:
    """Read a URL. Raises `ValueError`, which never quotes it."""
    if not (start := _SCHEME.match(url)):
        if url.startswith("unix://"):  # `pabal plan --redis` takes one.
            return RedisAddress("server", url, dict(parse_url(url)))
        raise ValueError(_SERVER_FORM)
    kind = (start["kind"] or "").lower()
    plain = f"{start['scheme']}://{url[start.end() :]}"
    try:
        if kind == "sentinel":
            return _of_sentinels(plain)
        return RedisAddress("proxy" if kind else "server", plain, dict(parse_url(plain)))
    except ValueError:
        # The parser's own words may quote the password.
        raise ValueError(_SENTINEL_FORM if kind == "sentinel" else _SERVER_FORM) from None


def _of_sentinels(url: str) -> RedisAddress:
    # Split by hand, since urlsplit refuses a list of IPv6 addresses.
    parts = re.fullmatch(r"(\w+://(?:[^/?#]*@)?)([^/?#]+)([^?#]*)(\?.*)?", url)
    if not (parts and (path := _SENTINEL_PATH.fullmatch(parts[3]))):
        raise ValueError
    start, hosts, query = parts[1], parts[2].split(","), parts[4] or ""
    first = f"{start}{hosts[0]}{path['database'] or ''}{query}"
    options: dict[str, Any] = dict(parse_url(first))
    options.pop("host", None)
    options.pop("port", None)
    if options.pop("connection_class", None):
        options["ssl"] = True
    own = {name: value for name, value in options.items() if name.startswith("ssl")}
    own |= {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    sentinels = list(map(_host_and_port, hosts))
    return RedisAddress("sentinel", first, options, sentinels, own, unquote(path["name"]))


def _host_and_port(text: str) -> tuple[str, int]:
    parts = urlsplit(f"//{text}")
    if not parts.hostname:
        raise ValueError
    return parts.hostname, parts.port or _SENTINEL_PORT
