import httpx
from prometheus_client import REGISTRY
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.responses import Response
from starlette.routing import Route

from pabal.domain.event_columns import EventColumns
from pabal.domain.events import DeliveryEvent, Status
from pabal.domain.outcomes import Verdict
from pabal.framework.http.response_counter import CountResponses
from pabal.infra import metrics
from tests.support.events import make_event


def test_a_timing_falls_in_the_bucket_that_it_does_not_exceed():
    timings = metrics.Timings("t_seconds", "", ["lane"], [0.1, 1])
    for milliseconds in (0, 100, 101, 5000):
        timings.add(("bulk",), milliseconds)
    [family] = timings.collect()
    assert [(sample.labels.get("le", sample.name), sample.value) for sample in family.samples] == [
        ("0.1", 2),
        ("1.0", 3),
        ("+Inf", 4),
        ("t_seconds_count", 4),
        ("t_seconds_sum", 5.201),
    ]


def test_steps_are_counted_as_calls_and_as_endings(unique_name, monkeypatch):
    monkeypatch.setattr(metrics, "_codes", set())
    where = {"provider": unique_name, "reason": unique_name}
    refusals = [
        make_event("m", 1, 0, Status.RETRYING, False, **where, verdict=Verdict.RETRY, **call)
        for call in ({"code": str(number), "duration_ms": 10} for number in range(300))
    ]
    steps = [*refusals, make_event("m", 1, 0, Status.EXPIRED, True, **where)]
    metrics.count_calls(steps)
    metrics.count_final_statuses(EventColumns.of(DeliveryEvent, steps))

    def of(metric):
        [family] = metric.collect()
        return [sample for sample in family.samples if unique_name in sample.labels.values()]

    assert [(s.name, s.value) for s in of(metrics.CALL_TIME)[-2:]] == [
        ("pabal_vendor_call_seconds_count", 300),
        ("pabal_vendor_call_seconds_sum", 3),
    ]
    codes = {s.labels["code"]: s.value for s in of(metrics.VENDOR_ERRORS) if "_total" in s.name}
    assert (len(codes), codes["other"]) == (201, 100)
    endings = [
        (s.labels["status"], s.value) for s in of(metrics.FINAL_STATUSES) if "_total" in s.name
    ]
    assert endings == [("expired", 1)]


async def test_answers_are_counted_by_route_and_never_by_path(unique_name):
    async def answer(request):
        return Response(status_code=int(request.path_params["user"]))

    route = f"/{unique_name}/{{user}}"
    app = Starlette(routes=[Route(route, answer)], middleware=[Middleware(CountResponses)])
    transport = httpx.ASGITransport(app, raise_app_exceptions=False)
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as http:
        for user in ("202", "202", "crash"):
            await http.get(f"/{unique_name}/{user}")
    counts = [
        REGISTRY.get_sample_value("pabal_api_answers_total", {"route": route, "status": status})
        for status in ("202", "500")
    ]
    assert counts == [2, 1]
