"""Metrics and traces, from an installation with two workers."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import pytest_asyncio
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from pabal.simulator import faults
from tests.support.site import apns_token, fcm_token, open_site_on, push
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")

TRACE, CALLER = "4b" * 16, "7c" * 8


@contextmanager
def otlp_receiver(exports):
    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            exports.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture(scope="module")
def exports():
    return []


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(request, tmp_path_factory, exports):
    folder = tmp_path_factory.mktemp("observed")
    async with open_site_on("cluster", request, folder, partitions=2, start=False) as site:
        with otlp_receiver(exports) as url, pytest.MonkeyPatch.context() as patch:
            patch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
            patch.setenv("OTEL_BSP_SCHEDULE_DELAY", "100")
            patch.setenv("no_proxy", "127.0.0.1")
            await site.start("--workers", "2", "--lanes", "realtime")
            try:
                yield site
            finally:
                await site.stop()


def spans_of(exports, trace):
    requests = map(ExportTraceServiceRequest.FromString, list(exports))
    scopes = [s for r in requests for each in r.resource_spans for s in each.scope_spans]
    spans = [span for scope in scopes for span in scope.spans if span.trace_id.hex() == trace]
    return sorted(spans, key=lambda span: span.start_time_unix_nano)


async def test_a_trace_runs_from_the_caller_through_resolve_and_a_retry(site, exports):
    token = fcm_token()
    await site.register("rider-1729", fcm=token)
    site.vendors.fcm.inject(faults.Answer(503, "UNAVAILABLE", retry_after=0, count=1))
    request = push({"user": "rider-1729"}, body="Your code is 880421")
    [message_id] = await site.send(request, traceparent=f"00-{TRACE}-{CALLER}-01")
    await until(lambda: len(spans_of(exports, TRACE)) == 3, timeout=90)

    accept, *calls = spans_of(exports, TRACE)
    assert (accept.name, accept.parent_span_id.hex()) == ("accept", CALLER)
    for call, outcome in zip(calls, ["retry", "sent"], strict=True):
        assert (call.name, call.parent_span_id) == ("send push", accept.span_id)
        assert {each.key: each.value.string_value for each in call.attributes} == {
            "pabal.message": message_id,
            "pabal.lane": "realtime",
            "pabal.provider": "android",
            "pabal.outcome": outcome,
        }
    assert [call.status.message for call in calls] == ["UNAVAILABLE", ""]
    for secret in (token[-20:], "rider-1729", "880421", "Order"):
        assert secret.encode() not in b"".join(exports)


async def test_every_scrape_shows_both_workers(site):
    group = f"{site.settings.topics.prefix}.send.realtime"
    site.http.headers["connection"] = "close"  # So that either worker may answer.

    async def both_have_shared():
        routes = 4  # FCM, APNs, the inbox, and the route of test keys.
        return await site.metric("pabal_consumer_concurrency", group=group) == 2 * routes * 1000

    async def sent():
        return await site.metric("pabal_consumer_completed_total", group=group)

    await until(both_have_shared, timeout=90)
    earlier = await site.metric("pabal_attempts_total")
    await site.send(*(push({"fcm": fcm_token()}) for _ in range(100)))

    async def all_are_counted():
        calls = await site.metric("pabal_attempts_total")
        return calls >= earlier + 100 and await sent() == calls

    await until(all_are_counted, timeout=90)
    total = await sent()
    for _ in range(10):
        assert await both_have_shared()
        assert await sent() == total
    page = (await site.http.get("/metrics")).text
    series = [line.rpartition(" ")[0] for line in page.splitlines() if not line.startswith("#")]
    assert len(series) == len(set(series))
    assert await site.metric("process_cpu_seconds_total") > 0


async def test_a_push_is_counted_at_every_step(site):
    token = apns_token()
    site.vendors.apns.inject(faults.Answer(429, "TooManyRequests", count=1))
    await site.fate(push({"apns": token}))
    ios = {"provider": "ios"}

    async def is_timed():
        return await site.metric("pabal_vendor_call_seconds_count", **ios) == 2

    await until(is_timed)
    await until(lambda: site.metric("pabal_deliveries_ended_total", status="sent"))
    assert await site.metric("pabal_time_to_vendor_seconds_count", channel="push") >= 1
    assert await site.metric("pabal_vendor_errors_total", **ios, code="TooManyRequests") == 1
    assert await site.metric("pabal_recipient_faults_total", **ios) == 1
    assert await site.metric("pabal_api_answers_total", route="/v1/messages/{id}") >= 1
