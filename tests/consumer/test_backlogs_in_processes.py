"""Records that were left in the log, through rebalances and SIGKILL, with real processes."""

import asyncio
import json
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from pabal.consumer import Produce
from pabal.consumer.inspection import inspect_group
from pabal.log import Topic
from pabal.log.embedded import EmbeddedLog
from pabal.log.embedded.inspection import EmbeddedInspector
from pabal.log.kafka.groups import KafkaInspector
from tests.consumer.fleet import PATIENCE, Fleet
from tests.consumer.site import PROTOCOLS
from tests.support.waiting import until


def key_of(number):
    """Three dead keys have a fifth of the records."""
    return f"dead-{number % 3}" if number % 5 == 0 else f"well-{number % 199}"


class DeadKeysFleet(Fleet):
    def __init__(self, kafka, name, folder, protocol):
        super().__init__(kafka, name, folder, protocol)
        self.source = self.properties | protocol
        self.inspector = kafka and KafkaInspector({"bootstrap.servers": kafka})
        self.group = name

    def start(self, name):
        module = [sys.executable, "-m", "tests.consumer.dead_keys_member"]
        command = [*module, name, self._path, json.dumps(self.source)]
        self.members[name] = subprocess.Popen(command, cwd=Path(__file__).parents[2])

    def next_round(self, size=5000):
        self.sent += size
        return [Produce(self.topic, str(n), key_of(n)) for n in range(self.sent - size, self.sent)]

    def recover(self):
        Path(f"{self._path}.recovered").touch()

    async def committed_lag_is(self, lag):
        """Wait until the commits alone say so, and return what they say."""
        async with asyncio.timeout(PATIENCE):
            while True:
                state = await asyncio.to_thread(inspect_group, self.inspector, self.group)
                if state.true_lag == lag and sum(p.end for p in state.partitions) == self.sent:
                    return state
                await asyncio.sleep(0.2)

    async def only_dead_keys_are_left(self):
        state = await self.committed_lag_is(self.sent // 5)
        assert sum(each.left_behind_keys for each in state.partitions) >= 1
        assert len(self.values("end")) == self.sent - self.sent // 5

    async def kill_while_catching_up(self, name):
        await until(lambda: sum(n % 5 == 0 for n in self.values("end", name)) > 400, PATIENCE)
        self.members[name].kill()
        self.members[name].wait()

    def assert_complete_and_in_order(self, killed):
        values = self.values("end")
        assert set(values) == set(range(self.sent))
        first_runs = {}
        for value in dict.fromkeys(values):
            assert value > first_runs.get(key_of(value), -1)
            first_runs[key_of(value)] = value
        repeated = {value for value, runs in Counter(values).items() if runs > 1}
        assert repeated <= {value for value in self.values("end", killed) if value % 5 == 0}


class EmbeddedFleet(DeadKeysFleet):
    """One member at a time, on a log file. Its Kafka clients have no broker, and go unused."""

    def __init__(self, folder):
        super().__init__("", "in", folder, {})
        self.source = str(folder / "log")
        self.inspector, self.group = EmbeddedInspector(folder / "log"), "group"


async def rebalance_and_kill(fleet):
    await fleet.fill(fleet.next_round(), partitions=4)
    fleet.start("a")
    await fleet.only_dead_keys_are_left()
    fleet.start("b")
    while not fleet.values("end", "b"):
        await fleet.fill(fleet.next_round(50))
        await fleet.only_dead_keys_are_left()
    fleet.members["a"].kill()
    await fleet.fill(fleet.next_round())
    await fleet.only_dead_keys_are_left()
    fleet.recover()
    await fleet.kill_while_catching_up("b")
    fleet.start("c")
    await fleet.committed_lag_is(0)
    fleet.assert_complete_and_in_order(killed="b")


async def test_dead_keys_finish_in_order_after_rebalances_and_kills(kafka, unique_name, tmp_path):
    with ExitStack() as stack:
        async with asyncio.TaskGroup() as runs:
            for name, protocol in {**PROTOCOLS, "fair": PROTOCOLS["cooperative"]}.items():
                fleet = DeadKeysFleet(kafka, f"{unique_name}-{name}", tmp_path, protocol)
                runs.create_task(rebalance_and_kill(stack.enter_context(fleet)))


async def test_dead_keys_finish_in_order_after_kills_on_the_embedded_log(tmp_path):
    fleet = EmbeddedFleet(tmp_path)
    log = EmbeddedLog(Path(fleet.source))
    await log.create_topics([Topic(fleet.topic, 3600)])
    await log.append(fleet.next_round(10_000))
    await log.close()
    with fleet:
        fleet.start("a")
        await fleet.only_dead_keys_are_left()
        fleet.members["a"].kill()
        fleet.members["a"].wait()
        fleet.recover()
        fleet.start("b")
        await fleet.kill_while_catching_up("b")
        fleet.start("c")
        await fleet.committed_lag_is(0)
    fleet.assert_complete_and_in_order(killed="b")
