"""OpenTelemetry spans that continue the trace in a record's headers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypeVar, cast

from opentelemetry import context, propagate, trace

from pabal.consumer.calls import is_async
from pabal.consumer.errors import RetryAfter
from pabal.consumer.record import Record

Handler = TypeVar("Handler", bound=Callable[[Any], Any])


def traced(handler: Handler, tracer_provider: trace.TracerProvider | None = None) -> Handler:
    """Run each attempt of a handler in a span: a record's child, or linked to each of a batch."""
    tracer = trace.get_tracer("pabal.consumer", tracer_provider=tracer_provider)

    @wraps(handler)
    async def awaiting(job: Any) -> Any:
        with _span(tracer, job):
            return await handler(job)

    @wraps(handler)
    def plain(job: Any) -> Any:
        with _span(tracer, job):
            return handler(job)

    return cast(Handler, awaiting if is_async(handler) else plain)


def context_of(record: Record[Any]) -> context.Context:
    """The trace context and baggage in a record's headers."""
    headers = {name: value.decode(errors="replace") for name, value in record.headers if value}
    return propagate.extract(headers)


def trace_headers() -> dict[str, str]:
    """The current context, as headers for a `Produce`."""
    headers: dict[str, str] = {}
    propagate.inject(headers)
    return headers


@contextmanager
def _span(tracer: trace.Tracer, job: Record[Any] | list[Record[Any]]) -> Iterator[None]:
    if isinstance(job, list):
        first, parent = job[0], context.Context()
        origins = (trace.get_current_span(context_of(each)).get_span_context() for each in job)
        links = [trace.Link(origin) for origin in origins if origin.is_valid]
        detail = {"messaging.batch.message_count": len(job)}
    else:
        first, parent, links = job, context_of(job), []
        detail = {"messaging.kafka.offset": job.offset}
    attributes: dict[str, str | int] = {
        "messaging.system": "kafka",
        "messaging.operation.type": "process",
        "messaging.destination.name": first.topic,
        "messaging.destination.partition.id": str(first.partition),
        **detail,
    }
    span = tracer.start_span(
        f"process {first.topic}", parent, trace.SpanKind.CONSUMER, attributes, links
    )
    token = context.attach(trace.set_span_in_context(span, parent))
    try:
        yield
    except BaseException as error:
        if not isinstance(error, RetryAfter):
            span.record_exception(error)
            span.set_status(trace.StatusCode.ERROR, type(error).__name__)
        raise
    finally:
        context.detach(token)
        span.end()
