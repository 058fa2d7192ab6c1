"""The TLS contexts with which connections to vendors check certificates."""

import ssl
from functools import cache
from pathlib import Path

import certifi

_last_valid: dict[Path, tuple[bytes, ssl.SSLContext]] = {}


def tls_context(ca_file: Path | None) -> ssl.SSLContext:
    """Return a context that trusts `ca_file` alone, or with None the public authorities.

    It follows changes of the file. While that is missing or damaged, its last valid content
    applies. Raises `OSError` if it has never been valid.
    """
    if ca_file is None:
        return _public_context()
    try:
        return load_ca_file(ca_file)
    except OSError:
        if ca_file not in _last_valid:
            raise
        return _last_valid[ca_file][1]


def load_ca_file(ca_file: Path) -> ssl.SSLContext:
    """Return the context for the file as it is now. Raises `OSError`, or its `ssl.SSLError`."""
    content = ca_file.read_bytes()
    if ca_file not in _last_valid or _last_valid[ca_file][0] != content:
        _last_valid[ca_file] = content, _context(ca_file)
    return _last_valid[ca_file][1]


@cache
def _public_context() -> ssl.SSLContext:
    return _context(Path(certifi.where()))


def _context(ca_file: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(ca_file)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # The file may hold an intermediate CA.
    context.set_alpn_protocols(["h2", "http/1.1"])
    return context
