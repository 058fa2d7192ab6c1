"""`python -m pabal.consumer`, on a real broker."""

import subprocess
import sys
import time
from datetime import UTC, datetime

import pytest
from confluent_kafka import Producer
from hypothesis import given
from hypothesis import strategies as st

from pabal.consumer import Buffer, Produce, Reject, RetryAfter, offset_map
from pabal.consumer.commands.cli import main
from pabal.consumer.commands.seek import unfinished_from
from pabal.consumer.offset_map import OffsetMap
from pabal.log.interface import Checkpoint, Partition
from pabal.log.kafka.group_editor import GroupRunning, KafkaGroupEditor
from tests.consumer.harness import Seen, numbered
from tests.consumer.site import PROTOCOLS, Site
from tests.support.waiting import until


@pytest.fixture
def site(kafka, unique_name):
    with Site(kafka, unique_name) as site:
        yield site


@pytest.fixture
def command(kafka, capsys, unique_name):
    """Runs one, and returns what it printed, with `t` for the name of the topic and the group."""

    def run(*arguments, status=0):
        capsys.readouterr()
        answer = main([*map(str, arguments), "--bootstrap-servers", kafka])
        printed = "".join(capsys.readouterr()).replace(unique_name, "t")
        assert answer == status, printed
        return "\n".join(" ".join(line.split()) for line in printed.splitlines())

    return run


async def leave_unfinished(site, count, stuck):
    async with site.consumer(Seen(stuck)) as consumer:
        await until(lambda: consumer.snapshot().completed == count - len(stuck))


async def run_to_end(site, end):
    async with site.consumer(seen := Seen()):
        await until(lambda: site.committed() == (end, None))
    return sorted(seen)


async def test_offsets_runs_as_a_module_with_properties_from_a_file(site, kafka_sasl, tmp_path):
    await site.fill(numbered(10, topic=site.topic))
    await leave_unfinished(site, 10, {3})
    file = tmp_path / "kafka.properties"
    file.write_text("# secret\n" + "".join(f"{name} = {v}\n" for name, v in kafka_sasl.items()))
    arguments = sys.executable, "-m", "pabal.consumer", "offsets", site.topic, "-F", file
    row = subprocess.check_output(arguments, text=True).splitlines()[1].split()
    assert (row[1:7], row[-1]) == (["0", "3", "10", "7", "1", "3"], "4-9")


async def test_skip_gives_up_one_record_and_repeats_none(site, command):
    await site.fill(numbered(1000, topic=site.topic), also=[dead := f"{site.topic}.dead"])
    await leave_unfinished(site, 1000, {10, 500})
    skip, before = ("skip", site.topic, site.topic, 0), site.committed()

    assert command(*skip, 10, "--dry-run").startswith("Would skip t[0]@10 (key '10', written 20")
    assert "offset 11 is finished already" in command(*skip, 11, status=1)
    assert "no record at offset 1000" in command(*skip, 1000, status=1)
    assert "does not read t[7]" in command("skip", site.topic, site.topic, 7, 10, status=1)
    assert "could not be copied to daed" in command(*skip, 10, "--dead-letters", "daed", status=1)
    assert site.committed() == before

    assert command(*skip, 10, "--dead-letters", dead).endswith("The committed offset is 500.")
    assert dict(site.read(dead, 1)[0].headers())["pabal.dead.offset"] == b"10"
    assert await run_to_end(site, 1000) == [500]


async def test_skip_frees_a_key_that_was_left_behind(site, command):
    await site.fill(numbered(4000, keys=2, topic=site.topic))
    handled = []

    async def handle(record):
        if record.offset == 0:
            raise RetryAfter(3600)
        handled.append(record.offset)

    async with site.consumer(handle, buffer=Buffer(records=200)):
        await until(lambda: len(handled) == 2000)
    assert " of 1 key " in command("offsets", site.topic)
    assert command("skip", site.topic, site.topic, 0, 0).endswith("The committed offset is 2.")
    command("skip", site.topic, site.topic, 0, 2)
    async with site.consumer(handle):
        await until(lambda: site.committed() == (4000, None))
    assert handled == [*range(1, 4000, 2), *range(4, 4000, 2)]


@pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=PROTOCOLS)
async def test_a_running_group_is_not_changed(site, command, protocol):
    await site.fill(numbered(5, topic=site.topic))
    async with site.consumer(Seen(stuck={1}), protocol):
        await until(lambda: (site.committed()[1] or "").startswith("b"))
        before = site.committed()
        assert "is running" in command("skip", site.topic, site.topic, 0, 1, status=1)
        assert "is running" in command("seek", site.topic, "earliest", status=1)
        assert "would replay" in command("seek", site.topic, "earliest", "--dry-run")
        at_start = {Partition(site.topic, 0): Checkpoint(0)}
        with pytest.raises(GroupRunning):  # as when it starts after the command has looked
            KafkaGroupEditor(site.properties).commit(site.topic, at_start)
        assert site.committed() == before


async def test_seek_replays_from_a_time_and_keeps_earlier_unfinished_records(site, command, kafka):
    await site.fill([])
    producer, now = Producer({"bootstrap.servers": kafka}), time.time()
    for minutes in range(10, 0, -1):
        producer.produce(site.topic, b"", timestamp=round((now - 60 * minutes) * 1000))
    assert producer.flush(30) == 0
    await leave_unfinished(site, 10, {2})
    then, before = datetime.fromtimestamp(now - 200, UTC).isoformat(), site.committed()

    assert command("seek", site.topic, then, "--dry-run").splitlines()[1] == "t 0 7 1 4"
    assert "does not read other" in command("seek", site.topic, "1h", "--topic", "other", status=1)
    assert site.committed() == before
    command("seek", site.topic, then)
    assert await run_to_end(site, 10) == [2, 7, 8, 9]

    command("seek", site.topic, "1h")
    assert site.committed() == (0, None)
    command("seek", site.topic, "now", "--skip-earlier")
    assert site.committed() == (10, None)


@pytest.mark.parametrize("time_", ["2027-01-02T09:00", "yesterday", "9999999d"])
def test_a_time_must_be_unambiguous(time_, capsys):
    with pytest.raises(SystemExit):
        main(["seek", "group", time_, "-b", "127.0.0.1:1"])
    assert time_ in capsys.readouterr().err


@given(st.sets(st.integers(1, 30)), st.integers(0, 35))
def test_a_replay_changes_nothing_below_its_offset(finished, offset):
    state = OffsetMap(0)
    for each in finished:
        state = state.with_finished(each)
    after = unfinished_from(state, offset)
    after = offset_map.decode(after.base, offset_map.encode(after))
    assert {n for each in after.done for n in range(*each)} == {n for n in finished if n < offset}


async def test_redrive_sends_each_dead_letter_back_once(site, command, kafka):
    await site.fill([], partitions=2, also=[dead := f"{site.topic}.dead"])
    producer, handled, is_fixed = Producer({"bootstrap.servers": kafka}), [], False
    for n in range(6):
        producer.produce(site.topic, str(n), "key", partition=n % 2, headers={"trace": "abc"})
    producer.produce(dead, b"not a dead letter", partition=0)
    assert producer.flush(30) == 0

    async def handle(record):
        if not is_fixed:
            raise Reject("a bug")
        handled.append((record.partition, int(record.value), record.key, record.headers))

    async with site.consumer(handle, dead_letters=dead) as consumer:
        await until(lambda: consumer.snapshot().dead_letters == 6)
        is_fixed = True
        assert command("redrive", dead, "--dry-run").splitlines() == [
            "Would send 6 to t.",
            "1 cannot be sent back:",
            "t.dead[0]@0: its headers do not say where it came from",
        ]
        assert "there is no topic 'other'" in command("redrive", dead, "--to", "other", status=1)
        assert command("redrive", dead, "--limit", 2).startswith("Sent 2 to t.")
        assert command("redrive", dead) == "Sent 4 to t."
        assert "has no dead letters" in command("redrive", dead)
        await until(lambda: len(handled) == 6)
    by_partition = sorted(handled, key=lambda each: each[0])
    assert by_partition == [(n % 2, n, b"key", [("trace", b"abc")]) for n in (0, 2, 4, 1, 3, 5)]


async def test_redrive_with_a_limit_passes_over_no_dead_letter(site, command, monkeypatch):
    monkeypatch.setattr("pabal.log.kafka.group_editor._READ_LIMIT", 4)
    dead = f"{site.topic}.dead"
    origin = {"topic": site.topic, "partition": "0", "offset": "0"}
    headers = {f"pabal.dead.{name}": value for name, value in origin.items()}
    letters = [Produce(dead, str(n), headers=headers) for n in range(9)]
    await site.fill([Produce(dead, "not a dead letter"), *letters], also=[dead])
    assert command("redrive", dead, "--limit", 2).startswith("Sent 2 to t.")
    assert command("redrive", dead) == "Sent 7 to t."
    assert [int(each.value()) for each in site.read(site.topic, 9)] == list(range(9))


async def test_redrive_fetches_a_stubs_record_and_stops_at_one_it_cannot_write(site, command):
    def origin(topic, offset, **more):
        fields = {"topic": topic, "partition": "0", "offset": str(offset), **more}
        return {f"pabal.dead.{name}": value for name, value in fields.items()}

    dead = f"{site.topic}.dead"
    stubs = [Produce(dead, None, headers=origin(site.topic, n, stub="1")) for n in (0, 99)]
    orphan = Produce(dead, "orphan", headers=origin("deleted-topic", 0))
    await site.fill([Produce(site.topic, "large"), *stubs, orphan], also=[dead])
    for sent in (1, 0):
        refusal = command("redrive", dead, status=1)
        assert f"after {sent} records: t.dead[0]@2 could not be written to deleted-topic" in refusal
    assert command("redrive", dead, "--to", site.topic) == "Sent 1 to t."
    assert [each.value() for each in site.read(site.topic, 3)] == [b"large", b"large", b"orphan"]
