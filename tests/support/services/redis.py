"""Redis, alone or as a cluster of three primaries."""

from contextlib import ExitStack, contextmanager

import redis

from tests.support.services.ports import HOST, free_port
from tests.support.services.server import Server, scratch_folder
from tests.support.waiting import until_sync

_SLOTS = 16384
_CLUSTER_SIZE = 3


class Redis(Server):
    def __init__(self, folder, settings):
        self.port = free_port()
        self.url = f"redis://{HOST}:{self.port}"
        # The append-only file survives a kill without fsync: the kernel has the bytes.
        defaults = {"save": "", "appendonly": "yes", "appendfsync": "no"}
        command = ["redis-server", "--bind", HOST, "--port", str(self.port)]
        for name, value in (defaults | settings).items():
            command += [f"--{name}", str(value)]
        super().__init__(command, folder)

    def is_ready(self):
        return b"Ready to accept connections" in self.log.read_bytes()

    def call(self, *command):
        """Runs one command on a connection of its own."""
        with redis.Redis(HOST, self.port) as client:
            return client.execute_command(*command)


class RedisCluster:
    """`url` is that of the first of `nodes`, each of which can also be killed by itself."""

    def __init__(self, nodes):
        self.nodes = nodes
        self.url = nodes[0].url

    def start(self):
        for node in self.nodes:
            node.start()
        until_sync(self._is_whole)

    def kill(self):
        for node in self.nodes:
            node.kill()

    def _is_whole(self):
        return all(node.call("CLUSTER INFO")["cluster_state"] == "ok" for node in self.nodes)


@contextmanager
def redis_server(cluster=False, settings=None):
    """A running `Redis` or `RedisCluster`. `settings` override those of redis.conf."""
    with (_cluster if cluster else _node)(settings or {}) as server:
        yield server


@contextmanager
def _node(settings):
    with scratch_folder("redis") as folder, Redis(folder, settings) as node:
        yield node


@contextmanager
def _cluster(settings):
    with ExitStack() as stack:
        nodes = []
        for index in range(_CLUSTER_SIZE):
            bus_port = free_port()
            member = {"cluster-enabled": "yes", "cluster-port": bus_port}
            node = stack.enter_context(_node(member | settings))
            first, end = (_SLOTS * edge // _CLUSTER_SIZE for edge in (index, index + 1))
            node.call("CLUSTER ADDSLOTSRANGE", first, end - 1)
            for earlier in nodes:
                earlier.call("CLUSTER MEET", HOST, node.port, bus_port)
            nodes.append(node)
        cluster = RedisCluster(nodes)
        cluster.start()
        yield cluster
