"""The client side of an HTTP/1.1 connection, on the llhttp parser. No I/O."""

from string import punctuation
from urllib.parse import quote

import httptools

from pabal.providers.http import exchange
from pabal.providers.http.exchange import MAX_ANSWER_BYTES, Fields, Request, Response


class Http1:
    """Has the interface of `Http2`, and carries one request at a time, as stream 0."""

    limit = 1
    draining = False

    def __init__(self, authority: bytes) -> None:
        self.streams: dict[int, Request] = {}
        self.finished = False
        self._host = (b"host", authority)
        self._parser = httptools.HttpResponseParser(self)
        self._output = b""
        self._headers: list[tuple[bytes, bytes]] = []
        self._body: list[bytes] = []
        self._bytes_read = 0
        self._ends_at_close = False

    def send(self, request: Request, fields: Fields) -> None:
        body, target = request.body, quote(request.path, safe=punctuation).encode()
        lines = [b"%s %s HTTP/1.1" % (b"GET" if body is None else b"POST", target)]
        lines += map(b": ".join, (self._host, *fields))
        if body is not None:
            lines.append(b"content-length: %d" % len(body))
        self._output = b"\r\n".join([*lines, b"", body or b""])
        self._bytes_read = 0
        self.streams[0] = request

    def data_to_send(self) -> bytes:
        output, self._output = self._output, b""
        return output

    def cancel(self, stream: int) -> None:
        del self.streams[stream]
        self.finished = True

    def receive(self, data: bytes | memoryview) -> int:
        """Process bytes from the server, and return how many responses they completed."""
        awaited = len(self.streams)
        self._bytes_read += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.finished = True
            self._bytes_read += MAX_ANSWER_BYTES
        if self.streams and self._bytes_read > MAX_ANSWER_BYTES:
            self.streams[0].end(exchange.UNREADABLE)
            self.finished = True
        return awaited - len(self.streams)

    def end_of_input(self) -> None:
        """Complete a response that has no length, and so ends with the connection."""
        if self._ends_at_close and self.streams:
            self.on_message_complete()

    def on_message_begin(self) -> None:
        if not self.streams:
            raise ValueError("a response to no request")
        self._headers, self._body = [], []

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        headers = dict(self._headers)
        if int(headers.get(b"content-length", 0)) > MAX_ANSWER_BYTES:
            raise ValueError("the response is too long")
        self._ends_at_close = not (b"content-length" in headers or b"transfer-encoding" in headers)

    def on_body(self, data: bytes) -> None:
        self._body.append(data)

    def on_message_complete(self) -> None:
        self._ends_at_close = False
        if (status := self._parser.get_status_code()) >= 200:
            self.finished = not self._parser.should_keep_alive()
            self.streams.pop(0).end(Response(status, b"".join(self._body), tuple(self._headers)))
