"""The consumer with the libraries that its users bring."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import SerializationContext
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from pabal.consumer import Batch, Produce, Reject, RetryAfter
from pabal.consumer.metrics import ConsumerCollector
from pabal.consumer.testing import consume
from pabal.consumer.tracing import trace_headers, traced
from tests.consumer.harness import QUICKLY, Seen, forever, log_with, numbered, running
from tests.support.services import free_port
from tests.support.waiting import until

ORDER = {"type": "record", "name": "Order", "fields": [{"name": "total", "type": "int"}]}


@pytest.fixture
def registry():
    with SchemaRegistryClient.new_client({"url": "mock://"}) as client:
        yield client


def avro(registry, order):
    serialize = AvroSerializer(registry, json.dumps(ORDER))
    return Produce("in", serialize(order, SerializationContext("in", "value")), key="k")


async def test_a_registry_that_is_away_buries_no_record(registry):
    away = {"url": f"http://127.0.0.1:{free_port()}", "max.retries": 0}
    with SchemaRegistryClient.new_client(away) as unreachable:
        decoders = [AvroDeserializer(unreachable), AvroDeserializer(registry)]
        values = []
        log = await consume(
            lambda record: values.append((record.value, record.attempt)),
            [avro(registry, {"total": 7})],
            decode=lambda raw: decoders.pop(0)(raw, SerializationContext("in", "value")),
            dead_letters="dead",
            retry=QUICKLY,
        )
    assert (values, log.records("dead")) == ([({"total": 7}, 2)], [])


async def test_an_avro_deserializer_gets_its_context_and_junk_is_buried(registry):
    decode = AvroDeserializer(registry, from_dict=lambda order, at: (order, at.topic, at.field))
    junk, tombstone = Produce("in", "not Avro", key="k"), Produce("in", None, key="k")
    values = []
    log = await consume(
        lambda record: values.append(record.value),
        [junk, avro(registry, {"total": 7}), tombstone],
        decode=decode,
        dead_letters="dead",
    )
    assert values == [({"total": 7}, "in", "value"), None]
    [letter] = log.records("dead")
    assert letter.value == b"not Avro"
    assert b"SerializationError" in dict(letter.headers)["pabal.dead.cause"]


async def test_avro_batches_are_ordered_by_a_decoded_field(registry):
    totals = []
    await consume(
        lambda batch: totals.extend(record.value["total"] for record in batch),
        [avro(registry, {"total": n}) for n in range(20)],
        decode=AvroDeserializer(registry),
        key=lambda record: record.value["total"] % 2,
        batch=Batch(3),
    )
    assert sorted(totals, key=lambda n: n % 2) == [*range(0, 20, 2), *range(1, 20, 2)]


@pytest.fixture
def spans():
    return InMemorySpanExporter()


@pytest.fixture
def provider(spans):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(spans))
    return provider


def sent_in_a_span(provider):
    with provider.get_tracer("sender").start_as_current_span("send") as span:
        return Produce("in", "x", headers=trace_headers()), span.get_span_context()


def processing(spans):
    return [span for span in spans.get_finished_spans() if span.kind is SpanKind.CONSUMER]


def forward(record):
    return Produce("out", str(record.offset), headers=trace_headers())


async def forward_async(record):
    return forward(record)


@pytest.mark.parametrize("handler", [forward, forward_async])
async def test_a_trace_goes_from_the_sender_through_the_handler_and_no_further(
    handler, provider, spans
):
    sent, origin = sent_in_a_span(provider)
    log = await consume(traced(handler, provider), [sent, Produce("in", "bare")], concurrency=1)
    child, unrelated = processing(spans)
    assert (child.name, child.attributes["messaging.kafka.offset"]) == ("process in", 0)
    assert (child.context.trace_id, child.parent.span_id) == (origin.trace_id, origin.span_id)
    assert unrelated.parent is None
    passed_on = dict(log.records("out")[0].headers)["traceparent"].decode()
    assert f"{origin.trace_id:032x}-{child.context.span_id:016x}" in passed_on


async def test_each_attempt_is_a_span_and_only_a_failure_is_an_error(provider, spans):
    async def handle(record):
        if record.attempt < 3:
            raise RetryAfter(0) if record.attempt == 1 else KeyError("x")

    await consume(traced(handle, provider), numbered(1), retry=QUICKLY)
    statuses = [span.status.status_code for span in processing(spans)]
    assert statuses == [StatusCode.UNSET, StatusCode.ERROR, StatusCode.UNSET]


async def test_a_batchs_span_links_to_each_sender(provider, spans):
    sent, origins = zip(*(sent_in_a_span(provider) for _ in range(3)), strict=True)
    await consume(traced(lambda batch: None, provider), sent, batch=Batch(3, wait=60))
    [span] = processing(spans)
    assert [link.context.span_id for link in span.links] == [each.span_id for each in origins]


async def test_prometheus_reads_two_consumers_from_one_exposition():
    async def handle(record):
        if record.offset == 2:
            await forever()
        if record.offset == 3:
            raise Reject

    log = await log_with(numbered(10, keys=5))
    async with (
        running(log.group("stuck"), handle, dead_letters="dead") as stuck,
        running(log.group("sound"), Seen()) as sound,
    ):
        await until(lambda: (stuck.snapshot().completed, sound.snapshot().completed) == (8, 10))
        registry = CollectorRegistry()
        registry.register(ConsumerCollector(stuck, sound))
        families = text_string_to_metric_families(generate_latest(registry).decode())
    samples = {"stuck": {}, "sound": {}}
    for sample in (sample for family in families for sample in family.samples):
        samples[sample.labels["group"]][sample.name.removeprefix("pabal_consumer_")] = sample.value
    expected = {"lag": 2, "in_flight": 1, "blocking_offset": 2, "deepest_key_depth": 2}
    assert samples["stuck"].items() >= (expected | {"dead_letters_total": 1}).items()
    assert samples["stuck"]["blocking_age_seconds"] > 0
    assert samples["sound"].items() >= {"lag": 0, "completed_total": 10}.items()
    assert "blocking_offset" not in samples["sound"]


TYPED_PROGRAM = """
from typing import assert_type
from pabal.consumer import Batch, ParallelConsumer, Record
from pabal.consumer.testing import record

class Order:
    total: int

def parse(raw: bytes) -> Order: return Order()
async def one(record: Record[Order]) -> None: ...
def many(records: list[Record[Order]]) -> None: ...
async def text(record: Record[str]) -> None: ...
async def bare(order: Order) -> None: ...

assert_type(record(Order()).value, Order)
ParallelConsumer({}, ["t"], one, decode=parse, key=lambda r: assert_type(r.value, Order).total)
ParallelConsumer({}, ["t"], many, decode=parse, batch=Batch())
ParallelConsumer({}, ["t"], text, decode=parse)  # wrong
ParallelConsumer({}, ["t"], bare, decode=parse)  # wrong
ParallelConsumer({}, ["t"], one, decode=parse, key=lambda r: r.value.totl)  # wrong
ParallelConsumer({}, ["t"], one, decode=parse, ordering="keys")  # wrong
"""


def test_mypy_types_the_record_by_its_decoder_and_catches_a_wrong_handler(tmp_path):
    (tmp_path / "program.py").write_text(TYPED_PROGRAM)
    cache = Path(__file__).parents[2] / ".cache" / "mypy-as-a-user"
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", cache, "program.py"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    faulted = {int(line) for line in re.findall(r"^program.py:(\d+): error", said, re.MULTILINE)}
    lines = enumerate(TYPED_PROGRAM.splitlines(), 1)
    assert faulted == {number for number, line in lines if line.endswith("# wrong")}, said
