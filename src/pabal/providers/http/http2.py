"""The client side of an HTTP/2 connection. No I/O.

This is the only module that knows ngh2, the binding of libnghttp2.
"""

import ngh2
from ngh2 import DataReceived, ResponseReceived, StreamClosed

from pabal.providers.http import exchange
from pabal.providers.http.exchange import MAX_ANSWER_BYTES, Fields, Request, Response

_STREAM_LIMIT = ngh2.Setting.MAX_CONCURRENT_STREAMS
_LAST_STREAM = 1 << 30
"""Half of all stream ids. A connection that gets this far is replaced."""


class Http2:
    """Turns requests into bytes, and ends each request when its response has been received."""

    def __init__(self, authority: bytes) -> None:
        self.streams: dict[int, Request] = {}
        self.limit = 1 << 31
        """How many requests the server allows in flight."""
        self.draining = False
        """Whether the connection takes no new requests."""
        self.finished = False
        """Whether the connection must be closed."""
        self._post = ((b":method", b"POST"), (b":scheme", b"https"), (b":authority", authority))
        self._get = ((b":method", b"GET"), *self._post[1:])
        self._session = ngh2.Connection(ngh2.Role.CLIENT)
        self._session.initiate_connection(
            {ngh2.Setting.ENABLE_PUSH: 0, ngh2.Setting.INITIAL_WINDOW_SIZE: 2 * MAX_ANSWER_BYTES}
        )
        self._session.set_local_window_size(8 * MAX_ANSWER_BYTES)

    def send(self, request: Request, fields: Fields) -> None:
        """Start a request. The caller keeps within `limit`, or libnghttp2 would hold it back."""
        session, body, path = self._session, request.body, (b":path", request.path.encode())
        if body is None:
            stream = session.send_request([*self._get, path, *fields], end_stream=True)
        else:
            length = (b"content-length", b"%d" % len(body))
            stream = session.send_request([*self._post, path, *fields, length])
            session.send_data(stream, body, end_stream=True)
        self.streams[stream] = request
        if stream > _LAST_STREAM:
            self.draining = True

    def data_to_send(self) -> bytes:
        try:
            data = self._session.data_to_send()
        except ngh2.NGH2Error:
            self.finished = True
            return b""
        if events := self._session.events():  # Writing, too, can end streams or the session.
            self._handle(events)
        return data

    def cancel(self, stream: int) -> None:
        del self.streams[stream]
        self._session.reset_stream(stream)

    def receive(self, data: bytes | memoryview) -> int:
        """Process bytes from the server, and return how many responses they completed."""
        try:
            self._session.receive_data(data)
        except ngh2.NGH2Error:
            self.finished = True
        return self._handle(self._session.events())

    def end_of_input(self) -> None:
        """Do nothing: in HTTP/2, closing the connection completes no response."""

    def _handle(self, events: list[ngh2.Event]) -> int:
        streams, answers = self.streams, 0
        if events and type(events[-1]) is ngh2.ConnectionClosed:
            self.finished = True
        for event in events:
            if type(event) is StreamClosed:
                request = streams.pop(event.stream_id, None)
                if request is not None and not request.result.done():
                    # libnghttp2 gives this code to the streams above a GOAWAY's last, too.
                    refused = event.error_code == ngh2.ErrorCode.REFUSED_STREAM and not request.head
                    request.end(exchange.REFUSED_STREAM if refused else exchange.STREAM_RESET)
                continue
            if type(event) is ResponseReceived:
                if (request := streams.get(event.stream_id)) is None:
                    continue
                request.head = event.headers
                if not event.end_stream:
                    continue
            elif type(event) is DataReceived:
                if (request := streams.get(event.stream_id)) is None:
                    continue
                if not self._add_data(request, event):
                    continue
            elif type(event) is ngh2.TrailersReceived and event.stream_id in streams:
                request = streams[event.stream_id]
            else:
                self._note(event)
                continue
            answers += 1
            if not request.result.done():
                head = request.head  # libnghttp2 has checked that it starts with a valid :status.
                request.result.set_result(Response(int(head[0][1]), bytes(request.received), head))
        return answers

    def _add_data(self, request: Request, event: DataReceived) -> bool:
        """Add to the body of a response, and return whether it is complete."""
        if request.received:
            request.received += event.data
        else:
            request.received = event.data if event.end_stream else bytearray(event.data)
        if len(request.received) <= MAX_ANSWER_BYTES:
            return event.end_stream
        request.end(exchange.UNREADABLE)
        if not self.finished:
            self.cancel(event.stream_id)
        return False

    def _note(self, event: ngh2.Event) -> None:
        if type(event) is ngh2.SettingsReceived:
            self.limit = event.settings.get(_STREAM_LIMIT, self.limit)
        elif type(event) is ngh2.GoAwayReceived:
            self.draining = True
