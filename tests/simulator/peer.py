"""A frame-level HTTP/2 client, which can do what a library would refuse to, and valid requests."""

import asyncio
import json
import ssl
import time
from dataclasses import dataclass, field
from urllib.parse import urlencode

import hpack
import jwt
from hyperframe import frame as frames

from pabal.simulator.credentials import BUNDLE_ID, CLIENT_EMAIL, KEY_ID, PROJECT_ID, TEAM_ID
from pabal.simulator.messages import HttpRequest

DEVICE = "ab" * 32
_MAX_FRAME = 16384


def provider_token(credentials, age=0, *, key=None, kid=KEY_ID, iss=TEAM_ID):
    claims = {"iss": iss, "iat": int(time.time()) - age}
    return "bearer " + jwt.encode(claims, key or credentials.apns_key, "ES256", {"kid": kid})


def apns_request(authorization, headers=(), *, device=DEVICE, body=b'{"aps": {"alert": "hi"}}'):
    headers = {"authorization": authorization, "apns-topic": BUNDLE_ID, **dict(headers)}
    present = {name: value for name, value in headers.items() if value is not None}
    return HttpRequest("POST", f"/3/device/{device}", present, body)


def token_request(key, grant_type="urn:ietf:params:oauth:grant-type:jwt-bearer", **changes):
    now = int(time.time())
    claims = {
        "iss": CLIENT_EMAIL,
        "scope": "https://www.googleapis.com/auth/firebase.messaging",
        "aud": "https://oauth2.googleapis.com/token",
        "iat": now,
        "exp": now + 3600,
    }
    form = {"grant_type": grant_type, "assertion": jwt.encode(claims | changes, key, "RS256")}
    headers = {"content-type": "application/x-www-form-urlencoded"}
    return HttpRequest("POST", "/token", headers, urlencode(form).encode())


def fcm_request(access_token, project=PROJECT_ID, **message):
    headers = {"authorization": f"Bearer {access_token}", "content-type": "application/json"}
    body = json.dumps({"message": {"token": "token-1", **message}}).encode()
    return HttpRequest("POST", f"/v1/projects/{project}/messages:send", headers, body)


@dataclass
class Reply:
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    reset: int | None = None
    ended: bool = False

    @property
    def status(self):
        return int(self.headers[":status"])


class Peer(asyncio.Protocol):
    def __init__(self):
        self.replies = {}
        self.stream_limits = []
        self.goaways = []
        self.closed = False
        self._encoder, self._decoder = hpack.Encoder(), hpack.Decoder()
        self._input = b""

    @classmethod
    async def connect(cls, port, ca_file, protocol="h2"):
        context = ssl.create_default_context(cafile=ca_file)
        context.set_alpn_protocols([protocol])
        loop = asyncio.get_running_loop()
        _, peer = await loop.create_connection(cls, "127.0.0.1", port, ssl=context)
        return peer

    def connection_made(self, transport):
        self.transport = transport
        transport.write(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frames.SettingsFrame().serialize())

    def connection_lost(self, exc):
        self.closed = True

    def send(self, *requests):
        """Sends them in one write, and gives their replies, which fill as frames arrive."""
        data, replies = b"", []
        for request in requests:
            stream = 2 * len(self.replies) + 1
            replies.append(self.replies.setdefault(stream, Reply()))
            data += b"".join(frame.serialize() for frame in self._frames(request, stream))
        self.transport.write(data)
        return replies

    def write(self, frame):
        self.transport.write(frame.serialize())

    def data_received(self, data):
        self._input += data
        while len(self._input) >= 9:
            frame, length = frames.Frame.parse_frame_header(memoryview(self._input[:9]))
            if len(self._input) < 9 + length:
                return
            frame.parse_body(memoryview(self._input[9 : 9 + length]))
            self._input = self._input[9 + length :]
            self._note(frame)

    def _frames(self, request, stream):
        pseudo = {":method": request.method, ":scheme": "https", ":path": request.path}
        block = self._encoder.encode({**pseudo, ":authority": "localhost", **request.headers})
        yield frames.HeadersFrame(stream, block, flags=["END_HEADERS"])
        for start in range(0, len(request.body), _MAX_FRAME):
            yield frames.DataFrame(stream, request.body[start : start + _MAX_FRAME])
        yield frames.DataFrame(stream, flags=["END_STREAM"])

    def _note(self, frame):
        reply = self.replies.get(frame.stream_id)
        match frame:
            case frames.SettingsFrame() if "ACK" not in frame.flags:
                self.stream_limits.append(frame.settings[frame.MAX_CONCURRENT_STREAMS])
                self.write(frames.SettingsFrame(flags=["ACK"]))
            case frames.GoAwayFrame():
                self.goaways.append((frame.last_stream_id, frame.error_code, frame.additional_data))
            case frames.HeadersFrame():
                reply.headers = dict(self._decoder.decode(frame.data))
            case frames.DataFrame():
                reply.body += frame.data
            case frames.RstStreamFrame():
                reply.reset, reply.ended = frame.error_code, True
        if "END_STREAM" in frame.flags:
            reply.ended = True
