"""Which servers credentials may be sent to."""

import re
from ipaddress import ip_address
from urllib.parse import urlsplit

_ORIGIN = re.compile(r"https?://([A-Za-z0-9._-]+|\[[0-9A-Fa-f:]+\])(:(?P<port>[0-9]{1,5}))?/?")


def check_origin(setting: str, url: str) -> None:
    """Raise `ValueError` unless `url` is only a scheme, host and port, and is https or loopback."""
    match = _ORIGIN.fullmatch(url)
    if not match or not 0 < int(match["port"] or 443) < 65536:
        raise ValueError(f"{setting} must be a scheme, host and port, as in https://host:8443")
    if url.startswith("http:") and not is_loopback(url):
        raise ValueError(f"{setting} must use https, or credentials would travel in the clear")


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
