"""One connection, and the libcurl handles that are bound to it.

Left alone, libcurl picks connections itself, and sends a POST again when one dies. So each
`Connection` has a connection cache of its own, which may be filled once: whenever libcurl wants
another socket, the transfer fails on the spot and the transport decides what happens next.
"""

import socket
from contextlib import suppress
from math import inf
from time import monotonic, time
from typing import Any

import pycurl

from pabal.domain.outcomes import Outcome
from pabal.providers.http import exchange
from pabal.providers.http.descriptors import is_out_of_descriptors
from pabal.providers.http.exchange import Request, Response
from pabal.providers.http.window import Window

_NEVER_CONNECTED = {
    pycurl.E_COULDNT_RESOLVE_HOST: exchange.DNS_FAILED,
    pycurl.E_COULDNT_RESOLVE_PROXY: exchange.DNS_FAILED,
    pycurl.E_SSL_CONNECT_ERROR: exchange.TLS_FAILED,
    pycurl.E_PEER_FAILED_VERIFICATION: exchange.UNTRUSTED,
    pycurl.E_SSL_CACERT_BADFILE: exchange.UNTRUSTED,
}
_E_HTTP2_STREAM = 92
_STREAM_FAULTS = {
    _E_HTTP2_STREAM: exchange.STREAM_RESET,
    pycurl.E_FILESIZE_EXCEEDED: exchange.UNREADABLE,
}
_CORK = getattr(socket, "TCP_CORK", None)  # Linux alone has it.
_SOCKET_DENIED = f"Error {pycurl.E_ABORTED_BY_CALLBACK} resolving"


class Stream:
    """A reusable libcurl handle, which carries one request at a time.

    Not a subclass of `Curl`, whose attributes are many times slower to read.
    """

    request: Request
    answers_at_start: int

    def __init__(self, connection: "Connection", options: dict[int, Any]) -> None:
        self.connection = connection
        self.handle = handle = pycurl.Curl()
        self.left = False
        """Whether any of the request may have been written."""
        self.held_back: Outcome | None = None
        self._url = ""
        self._headers: list[bytes] | None = None
        self._head = bytearray()
        self._body = bytearray()
        self._set = handle.setopt
        for option, value in options.items():
            self._set(option, value)
        self._set(pycurl.HEADERFUNCTION, self._head.extend)
        self._set(pycurl.WRITEFUNCTION, self._body.extend)
        self._set(pycurl.PREREQFUNCTION, self._before_writing)

    def load(self, request: Request, headers: list[bytes]) -> None:
        self.request = request
        self.left = False
        self.held_back = None
        self._head.clear()
        self._body.clear()
        if request.url != self._url:
            self._url = request.url
            self._set(pycurl.URL, request.url)
        if headers is not self._headers:
            self._headers = headers
            self._set(pycurl.HTTPHEADER, headers)
        if request.body is None:
            self._set(pycurl.HTTPGET, 1)
        else:
            self._set(pycurl.POSTFIELDS, request.body)

    def response(self) -> Response:
        status = self.handle.getinfo(pycurl.RESPONSE_CODE)
        return Response(status, bytes(self._body), bytes(self._head))

    def _before_writing(self, _ip: str, _local_ip: str, _port: int, _local_port: int) -> int:
        connection, request = self.connection, self.request
        withdrawn = request.result.done() or (request.wanted and not request.wanted())
        if self.left or time() >= request.expires_at or withdrawn:
            self.held_back = exchange.EXPIRED
        elif connection.established and monotonic() > request.leave_by:
            # Not the one that opens it, or with slow connecting none would ever leave.
            self.held_back = exchange.QUEUE_TIMEOUT
        else:
            self.left = True
        connection.established = True
        return 0 if self.held_back is None else 1


class Connection:
    """One HTTP connection to a server, and the requests in flight on it.

    It opens with its first request. Once `retired` it takes no more, and is closed when empty.
    """

    def __init__(self, options: dict[int, Any]) -> None:
        self.window = Window()
        self.streams: set[Stream] = set()
        self.established = False
        self.retired = False
        self.opened_at = self.used_at = monotonic()
        self._first_deadline = inf
        """None in flight has an earlier one."""
        self._multiplexed = True
        self._socket: socket.socket | None = None
        """Our own duplicate of libcurl's, to cork it by."""
        self._spare: list[Stream] = []
        self._cache = pycurl.CurlShare()
        self._cache.setopt(pycurl.SH_SHARE, pycurl.LOCK_DATA_CONNECT)
        self._options = options | {
            pycurl.SHARE: self._cache,
            pycurl.DNS_CACHE_TIMEOUT: 0,  # So that every new socket starts with a look-up.
            pycurl.RESOLVER_START_FUNCTION: self._before_connecting,
        }

    def room(self) -> int:
        if self.retired:
            return 0
        return (self.window.size if self._multiplexed else 1) - len(self.streams)

    def is_spent(self) -> bool:
        return not self.streams and (self.retired or not self.window.size)

    def start(self, request: Request, headers: list[bytes]) -> Stream:
        stream = self._spare.pop() if self._spare else Stream(self, self._options)
        stream.load(request, headers)
        stream.answers_at_start = self.window.answers
        self.streams.add(stream)
        if request.deadline < self._first_deadline:
            self._first_deadline = request.deadline
        return stream

    def overdue(self, horizon: float) -> list[Stream]:
        if horizon < self._first_deadline:
            return []
        self._first_deadline = min((s.request.deadline for s in self.streams), default=inf)
        return [stream for stream in self.streams if stream.request.deadline <= horizon]

    def cork(self, corked: bool) -> None:
        """Set TCP_CORK, so that a burst of requests leaves in full packets and not one by one."""
        if self._socket and _CORK:
            self._socket.setsockopt(socket.IPPROTO_TCP, _CORK, corked)

    def release(self, stream: Stream) -> None:
        self.streams.remove(stream)
        self._spare.append(stream)

    def answered(self, stream: Stream) -> None:
        if not self.window.answers:
            self._learn_from(stream.handle)
        self.window.answered()
        self.release(stream)

    def failed(self, stream: Stream, error: int, text: str) -> Outcome | None:
        """Release a failed stream, and return its request's outcome.

        None means that this connection had no room for the request, so another may carry it.
        """
        self.release(stream)
        if not self.window.answers:
            self.retired = True
        if stream.left:
            return self._lost(error, text)
        if stream.held_back:
            return stream.held_back
        if not self.established:
            if is_out_of_descriptors():
                return exchange.OUT_OF_DESCRIPTORS
            return _NEVER_CONNECTED.get(error, exchange.CONNECT_FAILED)
        # The server has lowered its stream limit, or is going away, or has gone.
        in_flight = sum(other.left for other in self.streams)
        self.window.full_at(in_flight)
        self.retired |= not in_flight
        return None

    def close(self) -> None:
        for stream in self._spare:
            stream.handle.close()
        self._spare.clear()
        self._options.clear()
        self._cache.close()
        if self._socket:
            self._socket.close()

    def _learn_from(self, handle: pycurl.Curl) -> None:
        self._multiplexed = handle.getinfo(pycurl.INFO_HTTP_VERSION) == pycurl.CURL_HTTP_VERSION_2
        if self._multiplexed:
            with suppress(OSError):  # It has closed already, or we are out of files.
                fd = handle.getinfo(pycurl.ACTIVESOCKET)
                self._socket = socket.socket(fileno=socket.dup(fd))

    def _lost(self, error: int, text: str) -> Outcome:
        if error in _STREAM_FAULTS:
            return _STREAM_FAULTS[error]
        self.retired = True
        # libcurl reports a transfer's first error. If that is our denial of a second socket, then
        # it wanted to resend though nothing had broken. Over HTTP/2 only a refused stream, or one
        # above a GOAWAY's last, does that. Over HTTP/1.1 so does a close with no answer.
        if self._multiplexed and text.startswith(_SOCKET_DENIED):
            return exchange.REFUSED_STREAM
        return exchange.CONNECTION_LOST

    def _before_connecting(self, *_: object) -> int:
        return int(self.established)
