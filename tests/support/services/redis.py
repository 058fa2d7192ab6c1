"""Redis: alone, behind an address that outlasts a failover, or as a cluster of three primaries."""

import shutil
from contextlib import ExitStack, contextmanager

import redis

from tests.support.services.ports import HOST, free_port
from tests.support.services.relay import relay_to
from tests.support.services.server import Server, scratch_folder
from tests.support.waiting import until_sync

_SLOTS = 16384
_CLUSTER_SIZE = 3


class Redis(Server):
    def __init__(self, folder, settings):
        self.port = free_port()
        self.settings = settings
        self.nodes = [self]
        self.url = f"redis://{HOST}:{self.port}"
        # The append-only file survives a kill without fsync: the kernel has the bytes.
        defaults = {"save": "", "appendonly": "yes", "appendfsync": "no"}
        defaults["repl-diskless-sync-delay"] = 0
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

    def wipe(self):
        """While it is down: it will start with no keys. A cluster's node keeps its slots."""
        shutil.rmtree(self.folder / "appendonlydir")

    def is_primary(self):
        return self.call("INFO", "replication")["role"] == "master"

    def is_in_step(self):
        return self.call("INFO", "replication").get("master_link_status") == "up"


class RelayedRedis:
    """One server behind one address, as a managed service gives it."""

    def __init__(self, stack, settings):
        self._stack = stack
        self.nodes = [stack.enter_context(_node(settings))]
        """The primary alone."""
        self.relay = stack.enter_context(relay_to(self.nodes[0].port))
        self.url = f"redis://{HOST}:{self.relay.port}"

    def start(self):
        self.nodes[0].start()

    def kill(self):
        self.nodes[0].kill()

    def add_replica(self, primary):
        """Blocks until it has all the keys."""
        replica = self._stack.enter_context(_node(primary.settings))
        replica.call("REPLICAOF", HOST, primary.port)
        until_sync(replica.is_in_step)
        return replica

    def promote(self, replica):
        """The address leads to it from now on. Open connections stay with what is now a replica."""
        replica.call("REPLICAOF", "NO", "ONE")
        self.nodes[0].call("REPLICAOF", HOST, replica.port)
        self.relay.target, self.nodes = replica.port, [replica]


class RedisCluster:
    """`url` is that of the first of `nodes`, each of which can also be killed by itself."""

    def __init__(self, stack, nodes):
        self._stack = stack
        self.nodes = nodes
        self.url = nodes[0].url

    def start(self):
        for node in self.nodes:
            node.start()
        until_sync(self._is_whole)

    def kill(self):
        for node in self.nodes:
            node.kill()

    def add_replica(self, primary):
        """Blocks until it has all the keys, and every node knows whose replica it is."""
        bus_port = free_port()
        replica = self._stack.enter_context(_node(primary.settings | {"cluster-port": bus_port}))
        for node in self.nodes:
            node.call("CLUSTER MEET", HOST, replica.port, bus_port)
        self.nodes.append(replica)
        primary_id = primary.call("CLUSTER MYID")
        until_sync(lambda: self._is_whole() and primary_id.decode() in _known_to(replica))
        replica.call("CLUSTER REPLICATE", primary_id)
        until_sync(replica.is_in_step)
        replica_id = replica.call("CLUSTER MYID").decode()
        until_sync(lambda: all("slave" in _known_to(n).get(replica_id, "") for n in self.nodes))
        return replica

    def _is_whole(self):
        return all(node.call("CLUSTER INFO")["cluster_state"] == "ok" for node in self.nodes)


def _known_to(node):
    """The flags of each node, by its id."""
    return {each["node_id"]: each["flags"] for each in node.call("CLUSTER NODES").values()}


@contextmanager
def redis_server(cluster=False, settings=None, relayed=False):
    """A running `Redis`, `RedisCluster` or `RelayedRedis`. `settings` override redis.conf's."""
    with (_cluster if cluster else _relayed if relayed else _node)(settings or {}) as server:
        yield server


@contextmanager
def _relayed(settings):
    with ExitStack() as stack:
        yield RelayedRedis(stack, settings)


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
        cluster = RedisCluster(stack, nodes)
        cluster.start()
        yield cluster
