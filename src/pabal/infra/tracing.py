"""OpenTelemetry: a span for the API call, and under it one for each call to a vendor.

Off, and free, unless a standard `OTEL_EXPORTER_OTLP_*ENDPOINT` variable names a collector.
"""

import os
from collections.abc import Awaitable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from pabal.domain.messages import Message
from pabal.domain.outcomes import Outcome, Verdict

_ENDPOINTS = {"OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"}
_IS_ON = not _ENDPOINTS.isdisjoint(os.environ)
_NO_SPAN = nullcontext()
_propagator = TraceContextTextMapPropagator()
_tracer = trace.get_tracer("pabal")


@contextmanager
def exporting_traces() -> Iterator[None]:
    """Export spans over OTLP for the length of the block, if a collector is configured."""
    if not _IS_ON:
        yield
        return
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    os.environ.setdefault("OTEL_SERVICE_NAME", "pabal")
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    try:
        yield
    finally:
        provider.shutdown()


def intake_span(headers: Mapping[str, str]) -> AbstractContextManager[str | None]:
    """Open a span for an API request, under the caller's trace if its headers name one.

    Yields the `traceparent` for the request's messages to carry, or None if it is not sampled.
    """
    return _accept_span(headers) if _IS_ON else _NO_SPAN


@contextmanager
def _accept_span(headers: Mapping[str, str]) -> Iterator[str | None]:
    parent = _propagator.extract(headers)
    with _span("accept", parent, trace.SpanKind.SERVER, {}) as span:
        carrier: dict[str, str] = {}
        _propagator.inject(carrier)
        yield carrier.get("traceparent") if span.is_recording() else None


async def traced_call(message: Message, provider: str, call: Awaitable[Outcome]) -> Outcome:
    """Await a provider call inside a span of the trace that the message carries."""
    parent = _propagator.extract({"traceparent": message.trace})
    facts = {"pabal.message": message.id, "pabal.lane": message.lane, "pabal.provider": provider}
    name = f"send {message.channel}"
    with _span(name, parent, trace.SpanKind.CLIENT, facts) as span:
        outcome = await call
        span.set_attribute("pabal.outcome", outcome.verdict.value)
        if outcome.verdict is not Verdict.SENT:
            span.set_status(trace.StatusCode.ERROR, outcome.code)
        return outcome


@contextmanager
def _span(
    name: str, parent: Context, kind: trace.SpanKind, facts: Mapping[str, str]
) -> Iterator[trace.Span]:
    """Open a span. An exception is recorded by class alone, since its text may quote a request."""
    with _tracer.start_as_current_span(
        name, parent, kind, facts, record_exception=False, set_status_on_exception=False
    ) as span:
        try:
            yield span
        except Exception as error:
            span.set_status(trace.StatusCode.ERROR, type(error).__name__)
            raise
