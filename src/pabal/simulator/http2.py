"""HTTP/2 from the server's side, without I/O.

jh2 is h2 with a compiled HPACK, and costs under half as much a request. Both end a whole connection
at a stream overrun or a GOAWAY, which vendors do not, so those two are handled here.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import jh2.events as events  # type: ignore[import-untyped]
from jh2.config import H2Configuration  # type: ignore[import-untyped]
from jh2.connection import H2Connection  # type: ignore[import-untyped]
from jh2.errors import ErrorCodes  # type: ignore[import-untyped]
from jh2.exceptions import ProtocolError  # type: ignore[import-untyped]
from jh2.hyperframe.frame import GoAwayFrame
from jh2.settings import SettingCodes, Settings  # type: ignore[import-untyped]
from msgspec import Struct

from pabal.simulator.messages import HttpRequest, HttpResponse

_WINDOW = 16 * 1024 * 1024
_SWEEP_EVERY = 500
_CONFIGURATION = H2Configuration(
    client_side=False,
    validate_inbound_headers=False,
    normalize_inbound_headers=False,
    validate_outbound_headers=False,
    normalize_outbound_headers=False,
)


class Cancelled(Struct):
    stream: int


class Overrun(Struct):
    """A request that the client sent beyond the limit of concurrent streams."""

    request: HttpRequest
    knowingly: bool
    """The client had acknowledged the limit."""


class _Unlimited(H2Connection):  # type: ignore[misc]
    """An HTTP/2 connection without the library's own check of the stream limit.

    That check counts the streams, one by one, at each request.
    """

    open_inbound_streams = -1

    def forget_closed_streams(self) -> int:
        return int(super().open_inbound_streams)


class Http2:
    def __init__(self, stream_limit: int, max_body: int) -> None:
        self._max_body = max_body
        self.finished = False
        """Close the connection once what is queued has been sent."""
        self._h2 = _Unlimited(_CONFIGURATION)
        settings = {
            SettingCodes.MAX_CONCURRENT_STREAMS: stream_limit,
            SettingCodes.INITIAL_WINDOW_SIZE: max_body,
        }
        self._h2.local_settings = Settings(client=False, initial_values=settings)
        self._h2.initiate_connection()
        self._h2.increment_flow_control_window(_WINDOW)
        self._limits = deque([stream_limit, stream_limit])
        """The one in force, then each that awaits its acknowledgement."""
        self._open: set[int] = set()
        self._reading: dict[int, HttpRequest] = {}
        self._overruns: dict[int, bool] = {}
        self._unsent: dict[int, bytes] = {}
        self._output = b""
        self._bytes_read = 0
        self._unswept = 0

    def receive(self, data: bytes) -> Iterator[HttpRequest | Overrun | Cancelled]:
        try:
            received = self._h2.receive_data(data)
        except ProtocolError:
            self.finished = True
            return
        for event in received:
            kind = type(event)
            if kind is events.RequestReceived:
                self._begin(event.stream_id, event.headers)
            elif kind is events.DataReceived:
                if self._read_body(event):
                    yield self._complete(event.stream_id)
            elif kind is events.StreamEnded:
                if event.stream_id in self._reading:
                    yield self._complete(event.stream_id)
            elif kind is events.StreamReset:
                self._forget(event.stream_id)
                yield Cancelled(event.stream_id)
            else:
                self._note(kind)
        self._tidy()

    def respond(self, stream: int, response: HttpResponse) -> None:
        headers = [(":status", str(response.status)), *response.headers]
        try:
            self._h2.send_headers(stream, headers, end_stream=not response.body)
            self._send_body(stream, response.body)
        except ProtocolError:  # The client has just reset the stream, or said goodbye.
            self._forget(stream)

    def reset(self, stream: int, *, refused: bool) -> None:
        code = ErrorCodes.REFUSED_STREAM if refused else ErrorCodes.INTERNAL_ERROR
        with suppress(ProtocolError):
            self._h2.reset_stream(stream, code)
        self._forget(stream)

    def go_away(self, last_stream: int, data: bytes, *, protocol_error: bool) -> None:
        code = ErrorCodes.PROTOCOL_ERROR if protocol_error else ErrorCodes.NO_ERROR
        frame = GoAwayFrame(0, last_stream_id=last_stream, error_code=code, additional_data=data)
        self._output = self.data_to_send() + frame.serialize()

    def limit_streams(self, limit: int) -> None:
        if limit != self._limits[-1]:
            self._limits.append(limit)
            with suppress(ProtocolError):
                self._h2.update_settings({SettingCodes.MAX_CONCURRENT_STREAMS: limit})

    def data_to_send(self) -> bytes:
        data: bytes = self._output + self._h2.data_to_send()
        self._output = b""
        return data

    def _begin(self, stream: int, headers: list[tuple[bytes, bytes]]) -> None:
        fields = [
            (name.decode("latin-1"), value.decode(errors="replace")) for name, value in headers
        ]
        request = self._reading[stream] = HttpRequest.of("", "", fields, stream)
        request.method = request.headers.get(":method", "")
        request.path = request.headers.get(":path", "")
        self._unswept += 1
        # A lowered limit binds only once the client has acknowledged it.
        if len(self._open) >= max(self._limits):
            self._overruns[stream] = len(self._limits) == 1
        else:
            self._open.add(stream)

    def _read_body(self, event: Any) -> bool:
        """Add data to a request's body, and return whether the body has reached its size limit."""
        self._bytes_read += event.flow_controlled_length
        request = self._reading.get(event.stream_id)
        if request is None:
            return False
        request.body += event.data
        return len(request.body) >= self._max_body

    def _complete(self, stream: int) -> HttpRequest | Overrun:
        request = self._reading.pop(stream)
        if stream in self._overruns:
            return Overrun(request, self._overruns.pop(stream))
        return request

    def _note(self, kind: type) -> None:
        if kind is events.SettingsAcknowledged and len(self._limits) > 1:
            self._limits.popleft()
        elif kind is events.ConnectionTerminated:
            self.finished = True
        elif kind in (events.WindowUpdated, events.RemoteSettingsChanged):
            for stream in list(self._unsent):
                with suppress(ProtocolError):
                    self._send_body(stream, self._unsent.pop(stream))

    def _send_body(self, stream: int, body: bytes) -> None:
        h2 = self._h2
        while body:
            room = min(h2.local_flow_control_window(stream), h2.max_outbound_frame_size)
            if room <= 0:
                self._unsent[stream] = body
                return
            h2.send_data(stream, body[:room], end_stream=len(body) <= room)
            body = body[room:]
        self._open.discard(stream)

    def _forget(self, stream: int) -> None:
        self._open.discard(stream)
        self._reading.pop(stream, None)
        self._overruns.pop(stream, None)
        self._unsent.pop(stream, None)

    def _tidy(self) -> None:
        if self._bytes_read > _WINDOW // 2 and not self.finished:
            self._h2.increment_flow_control_window(self._bytes_read)
            self._bytes_read = 0
        if self._unswept > _SWEEP_EVERY:
            self._h2.forget_closed_streams()
            self._unswept = 0
