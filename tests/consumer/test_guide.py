"""The examples of docs/guides/consumer.md, taken from the page and run on Kafka."""

import asyncio
import inspect
import json
import re
import subprocess
import sys
from contextlib import asynccontextmanager, closing
from pathlib import Path
from unittest.mock import Mock

import httpx
import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import SerializationContext
from prometheus_client import CollectorRegistry

from pabal.consumer import ParallelConsumer, Produce, offset_map
from pabal.consumer.inspection import inspect_group
from pabal.log import Topic
from pabal.log.kafka import KafkaLog
from pabal.log.kafka.groups import KafkaInspector
from tests.support.waiting import until

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "guides/consumer.md").read_text()
SECTIONS = dict(section.split("\n", 1) for section in PAGE.split("\n## "))
FIRST = "A first example"


class Guide:
    """The page, with this test's own broker, group and topics in place of those it names."""

    def __init__(self, kafka, name):
        self.properties = {"bootstrap.servers": kafka, "group.id": name}
        self.name = name

    def code(self, heading):
        code = "".join(re.findall(r"```python\n(.*?)```", SECTIONS[heading], re.DOTALL))
        code = code.replace("localhost:9092", self.properties["bootstrap.servers"])
        code = code.replace("http://localhost:8081", "mock://").replace("billing", self.name)
        code = code.replace("^audit-", f"^{self.name}.audit-")
        return re.sub(r'"(orders|orders\.dead|invoices)"', rf'"{self.name}.\1"', code)

    def load(self, *headings):
        names = {"__name__": "guide"}
        for heading in (FIRST, *headings):
            exec(compile(self.code(heading), heading, "exec"), names)
        return names

    async def order(self, *values, also=()):
        log = KafkaLog(self.properties, partitions=1)
        await log.create_topics([Topic(f"{self.name}.{each}", 3600) for each in ("orders", *also)])
        await log.append([Produce(f"{self.name}.orders", value, key="k") for value in values])
        await log.close()

    async def run(self, heading, *values, also=()):
        await self.order(*values, also=also)
        async with finishing(self.load(heading)["consumer"], len(values)):
            pass

    def read(self, topic):
        with closing(Consumer(self.properties | {"enable.auto.commit": False})) as outsider:
            outsider.assign([TopicPartition(f"{self.name}.{topic}", 0, 0)])
            return outsider.poll(30)

    def committed(self):
        [partition] = inspect_group(KafkaInspector(self.properties), self.name).partitions
        return partition.committed


@asynccontextmanager
async def finishing(consumer, count):
    run = asyncio.create_task(consumer.run())
    try:
        await until(lambda: run.done() or consumer.snapshot().completed == count)
        yield
    finally:
        consumer.stop()
        await run


@pytest.fixture
def guide(kafka, unique_name):
    return Guide(kafka, unique_name)


def test_every_example_has_a_test_here():
    source = Path(__file__).read_text()
    with_code = [heading for heading, text in SECTIONS.items() if "```python" in text]
    assert [heading for heading in with_code if f'"{heading}"' not in source] == []


def test_the_table_of_options_is_complete():
    parameters = inspect.signature(ParallelConsumer).parameters.values()
    listed = re.findall(r"^\| `(\w+)`", SECTIONS["Options"], re.MULTILINE)
    assert set(listed) == {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}


def test_the_worked_maps_are_what_is_written():
    row = r"^\| (\d+) \| (\d+)-?(\d*) \| `.*` \| `(.*)` \|"
    examples = re.findall(row, (DOCS / "internals/offset-map.md").read_text(), re.MULTILINE)
    assert len(examples) == 2
    for base, first, last, text in examples:
        done = (int(first), int(last or first) + 1)
        assert offset_map.encode(offset_map.OffsetMap(int(base), (done,))) == text


async def test_the_script_handles_records_and_commits_on_sigterm(guide):
    await guide.order("a", "b")
    command = [sys.executable, "-c", guide.code(FIRST)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as script:
        try:
            lines = [script.stdout.readline(), script.stdout.readline()]
        finally:
            script.terminate()
    assert lines == ["handled b'a'\n", "handled b'b'\n"]
    assert (script.returncode, guide.committed()) == (0, 2)


async def test_a_key_of_ones_own_replaces_kafkas(guide, capsys):
    orders = [{"customer": "a", "n": 1}, {"customer": "a", "n": 2}, {"customer": "b", "n": 1}]
    await guide.run("Ordering", *map(json.dumps, orders))
    assert capsys.readouterr().out.splitlines() == [f"handled {orders[n]}" for n in (0, 2, 1)]


@pytest.mark.parametrize("heading", ["Stuck and hot keys", "Fairness between tenants"])
async def test_a_limited_consumer_handles_its_records(guide, capsys, heading):
    await guide.run(heading, "a", "b")
    assert capsys.readouterr().out.splitlines() == ["handled b'a'", "handled b'b'"]


async def test_each_topic_has_its_handler(guide, capsys):
    await guide.order('{"id": 7}', also=["audit-eu"])
    log = KafkaLog(guide.properties)
    await log.append([Produce(f"{guide.name}.audit-eu", "login")])
    await log.close()
    async with finishing(guide.load("Several topics")["consumer"], 2):
        assert sorted(capsys.readouterr().out.splitlines()) == ["audit b'login'", "order 7"]


async def test_a_script_computes_in_processes_and_commits_on_sigterm(guide, tmp_path):
    await guide.order("a", "b")
    path = tmp_path / "script.py"
    path.write_text(guide.code(FIRST).partition("if __name__")[0] + guide.code("Processes"))
    with subprocess.Popen([sys.executable, path], stdout=subprocess.PIPE, text=True) as script:
        try:
            lines = [script.stdout.readline(), script.stdout.readline()]
        finally:
            script.terminate()
    assert [line.split()[0] for line in lines] == ["digest", "digest"]
    assert (script.returncode, guide.committed()) == (0, 2)


async def test_what_a_handler_returns_is_produced(guide):
    await guide.run("Producing", "rice", also=["invoices"])
    invoice = guide.read("invoices")
    assert (invoice.key(), invoice.value()) == (b"k", b"invoice for rice")


async def test_one_record_is_retried_and_one_is_buried(guide, capsys):
    await guide.run("Failures", "busy bank", "stolen card", "fine", also=["orders.dead"])
    assert capsys.readouterr().out.splitlines() == [
        "charged b'busy bank' on attempt 2",
        "charged b'fine' on attempt 1",
    ]
    assert ("pabal.dead.cause", b"the card is blocked") in guide.read("orders.dead").headers()


async def test_part_of_a_batch_fails(guide, capsys):
    await guide.run("Batches", "a", "", "b", also=["orders.dead"])
    assert re.findall(r"b'(\w)'", capsys.readouterr().out) == ["a", "b"]
    assert ("pabal.dead.offset", b"1") in guide.read("orders.dead").headers()


async def test_a_plain_function_keeps_its_keys_order(guide, capsys):
    await guide.run("Threads", "a", "b")
    assert capsys.readouterr().out == "resized b'a'\nresized b'b'\n"


async def test_what_cannot_be_decoded_is_buried_as_it_came(guide, capsys):
    await guide.run("Decoding", "{", '{"total": 7}', also=["orders.dead"])
    assert capsys.readouterr().out == "billed 7\n"
    assert guide.read("orders.dead").value() == b"{"


async def test_avro_is_decoded_through_the_registry(guide, capsys):
    example = guide.load("Schema Registry")
    schema = {"type": "record", "name": "Order", "fields": [{"name": "total", "type": "int"}]}
    serialize = AvroSerializer(example["registry"], json.dumps(schema))
    await guide.order(
        serialize({"total": 7}, SerializationContext(f"{guide.name}.orders", "value"))
    )
    async with finishing(example["consumer"], 1):
        assert capsys.readouterr().out == "handled {'total': 7}\n"


async def test_a_consumer_is_steered_while_it_runs(guide, capsys):
    await guide.order("a")
    await asyncio.wait_for(guide.load("Control while running")["main"](), 60)
    assert capsys.readouterr().out == f"handled b'a'\n{guide.name}.orders lag 0 blocked at None\n"


async def test_the_metrics_are_those_in_the_table(guide, monkeypatch):
    heading = "Snapshot, metrics and tracing"
    monkeypatch.setattr("prometheus_client.REGISTRY", registry := CollectorRegistry())
    await guide.order("a")
    async with finishing(guide.load(heading)["consumer"], 1):
        labels = {"group": guide.name}
        assert registry.get_sample_value("pabal_consumer_completed_total", labels) == 1
        names = {family.name.removesuffix("_seconds") for family in registry.collect()}
    cells = " ".join(re.findall(r"^\| (`.*?) \|", SECTIONS[heading], re.MULTILINE))
    assert {f"pabal_consumer_{name}" for name in re.findall(r"\w+", cells)} <= names


async def test_the_lifespan_runs_the_consumer_and_commits_at_its_end(guide):
    await guide.order("a", "b")
    app = guide.load("In a FastAPI application")["app"]
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app") as http:
        async with app.router.lifespan_context(app):
            await until(lambda: app.state.consumer.snapshot().completed == 2)
            await until(app.state.consumer.health)
            assert (await http.get("/healthz")).status_code == 200
        assert (await http.get("/healthz")).status_code == 503
    assert guide.committed() == 2


async def test_long_calls(guide, capsys):
    await guide.run("Long calls", "a meeting")
    assert "transcribed b'a meeting'" in capsys.readouterr().out


def test_the_token_of_a_managed_kafka_expires_in_seconds(monkeypatch):
    signer = Mock(**{"MSKAuthTokenProvider.generate_auth_token.return_value": ("token", 9000)})
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer", signer)
    assert Guide("127.0.0.1:1", "unused").load("Managed Kafka")["msk_token"](None) == ("token", 9)


async def test_the_unit_tests_pass_with_no_broker():
    example = Guide("127.0.0.1:1", "unused").load("Failures", "Testing a handler")
    tests = [test for name, test in example.items() if name.startswith("test_")]
    assert len(tests) == 2
    for test in tests:
        await test()
