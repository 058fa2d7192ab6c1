"""How a serving process divides its file descriptors between clients and its own work."""

import resource
from contextlib import suppress

MAX_CLIENT_CONNECTIONS = 4096

_WANTED = 65_536


def raise_descriptor_limit() -> None:
    """Raise the soft limit on open files, often 1,024, as far as the hard limit allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS has a ceiling below the hard limit that it reports.
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _WANTED)), hard))


def client_connection_limit() -> int:
    """Return how many client connections may be open at once.

    Clients get at most half of the file descriptors. The rest are for vendors and back ends.
    """
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(soft // 2, MAX_CLIENT_CONNECTIONS)
