import secrets
import socket

HOST = "127.0.0.1"

# Below the range that outgoing connections draw from, so none takes a restarting server's port.
_PORTS = range(15_000, 32_000)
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
