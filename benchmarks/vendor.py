"""The push simulators' rules behind Granian, which is fast enough to load a sender."""

import asyncio
import gc
import json
import logging
import os
import re
import signal
import ssl
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import httpx
import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ec import SECP256R1
from jwt.utils import base64url_decode, base64url_encode, der_to_raw_signature

from pabal.simulator import Fate, faults
from pabal.simulator.apns import ApnsRules
from pabal.simulator.credentials import BUNDLE_ID, KEY_ID, TEAM_ID, Credentials
from pabal.simulator.fcm import FcmRules
from pabal.simulator.messages import HttpRequest, HttpResponse
from pabal.simulator.responder import PushResponder
from pabal.simulator.vendor import ConnectionState
from tests.support.services import free_port
from tests.support.services.server import Server

LATENCY = 0.1
STREAMS = 100
NO_RATE_LIMIT = 10_000_000
"""Lifts FCM's default rate and its ramp, which would be measured in place of Pabal's speed."""


class Vendor(Server):
    """FCM and APNs on one loopback port.

    It notes when each FCM token that starts with `timed` first arrives. If the token starts with
    `timed-hang`, that first request is answered only after `hang` seconds. It counts the
    arrivals of each token that starts with `counted-N-`.
    """

    crash_signal = signal.SIGTERM  # So that Granian takes its worker along.

    def __init__(self, folder, hang=LATENCY):
        port = free_port()
        self.url = f"https://127.0.0.1:{port}"
        self.credentials = credentials = Credentials(folder)
        credentials.write_service_account(self.url + FcmRules.token_path)
        authority = trustme.CA.from_pem(
            credentials.ca_file.read_bytes(), (folder / "ca-key.pem").read_bytes()
        )
        leaf = authority.issue_cert("127.0.0.1")
        leaf.cert_chain_pems[0].write_to_path(folder / "cert.pem")
        key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None)
        formats = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        (folder / "key.pem").write_bytes(key.private_bytes(*formats, serialization.NoEncryption()))
        self._http = httpx.Client(verify=ssl.create_default_context(cafile=credentials.ca_file))
        command = f"""-m granian benchmarks.vendor:application --factory --interface asginl
            --port {port} --loop uvloop --ssl-certificate cert.pem --ssl-keyfile key.pem
            --http2-max-concurrent-streams {STREAMS} --backpressure 100000
            --workers-kill-timeout 1"""
        root = str(Path(__file__).parents[1])
        environment = os.environ | {"PYTHONPATH": root, "URL": self.url, "HANG": str(hang)}
        super().__init__([sys.executable, *command.split()], folder, env=environment)

    def is_ready(self):
        with suppress(httpx.TransportError):
            return self.accepted() >= 0

    def accepted(self):
        return self._http.get(f"{self.url}/accepted", timeout=60).json()

    def arrivals(self):
        """The time of each timed token that has first arrived since the last call."""
        return self._http.get(f"{self.url}/arrivals", timeout=60).json()

    def counted(self):
        """Bytes, of which the Nth is how often the token `counted-N-` has arrived, up to 255."""
        return self._http.get(f"{self.url}/counted", timeout=60).content

    def providers(self):
        common = {"url": self.url, "ca_file": str(self.credentials.ca_file)}
        account = {"credentials_file": str(self.credentials.service_account_file)}
        key = {"key_file": str(self.credentials.apns_key_file), "key_id": KEY_ID}
        return {
            "android": {"type": "fcm", "rate": NO_RATE_LIMIT, **account, **common},
            "ios": {"type": "apns", **key, "team_id": TEAM_ID, "bundle_id": BUNDLE_ID, **common},
        }


class _Arrivals:
    _TIMED = re.compile(rb'"token": ?"(timed[^"]*)"')
    _COUNTED = re.compile(rb'"token": ?"counted-([0-9]+)-')

    def __init__(self, hang):
        self.counted = bytearray()
        self._hang = hang
        self._seen = set()
        self._new = {}

    def note(self, body):
        """How long to hang, if at all."""
        if counted := self._COUNTED.search(body):
            n = int(counted[1])
            self.counted += bytes(max(n + 1 - len(self.counted), 0))
            self.counted[n] = min(self.counted[n] + 1, 255)
            return None
        match = self._TIMED.search(body)
        if not match or match[1] in self._seen:
            return None
        self._seen.add(match[1])
        self._new[match[1].decode()] = time.time()
        return self._hang if match[1].startswith(b"timed-hang") else None

    def report(self):
        new, self._new = self._new, {}
        return json.dumps(new).encode()


@cache
def _with_standard_signature(authorization):
    """pushy signs its JWT in DER, which the simulator refuses since RFC 7518 does not allow it."""
    signed, _, signature = authorization.rpartition(".")
    if len(raw := base64url_decode(signature)) == 64:
        return authorization
    return f"{signed}.{base64url_encode(der_to_raw_signature(raw, SECP256R1())).decode()}"


def application():
    gc.set_threshold(50_000, 20, 100)
    arrivals = _Arrivals(float(os.environ["HANG"]))
    logging.disable(logging.WARNING)  # Nobody reads the record, so it may overflow.
    credentials = Credentials(Path.cwd())
    rules = FcmRules(credentials)
    rules.issuer.audiences.append(os.environ["URL"] + FcmRules.token_path)
    fcm, apns = PushResponder(rules, keep=1000), PushResponder(ApnsRules(credentials), keep=1000)
    fcm.latency = apns.latency = faults.Latency(LATENCY)

    async def answer(scope, body):
        if scope["path"] == "/accepted":
            return HttpResponse(
                200, body=b"%d" % sum(r.record.counts.accepted for r in (fcm, apns))
            )
        if scope["path"] == "/arrivals":
            return HttpResponse(200, body=arrivals.report())
        if scope["path"] == "/counted":
            return HttpResponse(200, body=bytes(arrivals.counted))
        responder = apns if scope["path"].startswith("/3/") else fcm
        headers = {name.decode(): value.decode() for name, value in scope["headers"]}
        if responder is apns:
            headers["authorization"] = _with_standard_signature(headers["authorization"])
        request = HttpRequest(scope["method"], scope["path"], headers, body)
        plan = responder.plan(request, ConnectionState(), time.time())
        await asyncio.sleep(arrivals.note(body) or plan.delay)
        responder.end(plan, Fate.ANSWERED, time.time())
        return plan.response

    async def serve(scope, receive, send):
        parts = [await receive()]
        while parts[-1].get("more_body"):
            parts.append(await receive())
        response = await answer(scope, b"".join(part.get("body", b"") for part in parts))
        headers = [(name.encode(), value.encode()) for name, value in response.headers]
        await send({"type": "http.response.start", "status": response.status, "headers": headers})
        await send({"type": "http.response.body", "body": response.body})

    return serve
