"""HTTP/1.1 from the server's side, without I/O. Requests are numbered as if they were streams."""

from http.client import responses

import httptools

from pabal.simulator.messages import MAX_BODY, HttpRequest, HttpResponse


class Http1:
    def __init__(self, max_body: int = MAX_BODY) -> None:
        self._max_body = max_body
        self.finished = False
        """Close the connection once what is queued has been sent."""
        self._parser = httptools.HttpRequestParser(self)
        self._output = bytearray()
        self._complete: list[HttpRequest] = []
        self._streams = 0
        self._answered = 0
        self._waiting: dict[int, HttpResponse] = {}
        self._last_stream: int | None = None
        self.on_message_begin()

    def receive(self, data: bytes) -> list[HttpRequest]:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.go_away(self._streams + 1)
            self.respond(self._streams + 1, HttpResponse(400))
        complete, self._complete = self._complete, []
        return complete

    def respond(self, stream: int, response: HttpResponse) -> None:
        """Queue a response, which is written once all earlier requests have been answered."""
        self._waiting[stream] = response
        while not self.finished and self._answered + 1 in self._waiting:
            self._answered += 1
            self.finished = self._answered == self._last_stream
            self._write(self._waiting.pop(self._answered))

    def go_away(self, last_stream: int) -> None:
        self._last_stream = last_stream
        self.finished = self._answered >= last_stream

    def data_to_send(self) -> bytes:
        data = bytes(self._output)
        self._output.clear()
        return data

    def _write(self, response: HttpResponse) -> None:
        lines = [f"HTTP/1.1 {response.status} {responses.get(response.status, '')}"]
        lines += [f"{name}: {value}" for name, value in response.headers]
        if self.finished:
            lines.append("connection: close")
        lines.append(f"content-length: {len(response.body)}\r\n\r\n")
        self._output += "\r\n".join(lines).encode() + response.body

    # The parser calls these.

    def on_message_begin(self) -> None:
        self._path = b""
        self._fields: list[tuple[str, str]] = []
        self._body = b""

    def on_url(self, url: bytes) -> None:
        self._path += url

    def on_header(self, name: bytes, value: bytes) -> None:
        field = (name.decode().lower(), value.decode(errors="replace"))
        self._fields.append(field)
        if field == ("expect", "100-continue"):
            self._output += b"HTTP/1.1 100 Continue\r\n\r\n"

    def on_body(self, body: bytes) -> None:
        self._body += body[: self._max_body - len(self._body)]

    def on_message_complete(self) -> None:
        self._streams += 1
        method, path = self._parser.get_method().decode(), self._path.decode(errors="replace")
        request = HttpRequest.of(method, path, self._fields, self._streams)
        request.body = self._body
        self._complete.append(request)
        if not self._parser.should_keep_alive():
            self._last_stream = self._streams
