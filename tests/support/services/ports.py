import os
import secrets
import socket

HOST = "127.0.0.1"


def _own_ports():
    """Each xdist worker has its own, since a port stays unbound while its server starts.

    All are below the range that outgoing connections draw from, for the same reason.
    """
    if worker := os.environ.get("PYTEST_XDIST_WORKER"):
        return range(23_000 + int(worker.removeprefix("gw")) % 8, 32_000, 8)
    return range(15_000, 23_000)


_PORTS = _own_ports()
_handed_out = set()


def free_port() -> int:
    """A loopback port that nothing listens on, and that this process has not been given before."""
    while True:
        port = secrets.choice(_PORTS)
        if port not in _handed_out and _can_bind(port):
            _handed_out.add(port)
            return port


def _can_bind(port):
    with socket.socket() as probe:
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
        return True
