"""Three Redis servers behind twemproxy, which Debian calls nutcracker."""

import json
import socket
from contextlib import ExitStack, contextmanager

from tests.support.services.ports import HOST, free_port
from tests.support.services.redis import redis_server
from tests.support.services.server import Server, find_program, scratch_folder
from tests.support.waiting import until_sync


class Twemproxy(Server):
    """`nodes` are the shards. A script runs where its first key is; no other key is checked."""

    def __init__(self, folder, nodes):
        self.port, self.nodes = free_port(), nodes
        self.url = f"redis+proxy://{HOST}:{self.port}"
        servers = [f"{HOST}:{node.port}:1 shard-{number}" for number, node in enumerate(nodes)]
        pool = [f"listen: {HOST}:{self.port}", "redis: true", "servers:"]
        pool += [f" - {json.dumps(server)}" for server in servers]
        (folder / "pool.yml").write_text("pabal:\n" + "".join(f"  {line}\n" for line in pool))
        statistics = ["--stats-addr", HOST, "--stats-port", str(free_port())]
        command = [find_program("nutcracker"), "--conf-file", "pool.yml", *statistics]
        super().__init__(command, folder)

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def shards_serve(self):
        """A shard refuses commands for two seconds after it starts."""
        return all(node.call("CLUSTER INFO")["cluster_state"] == "ok" for node in self.nodes)


@contextmanager
def sharded_redis(settings=None):
    """A running `Twemproxy`. `settings` override the shards' redis.conf.

    Each shard is a cluster by itself, so that Redis refuses a script that touches two hash slots.
    """
    with ExitStack() as stack:
        nodes = []
        for _ in range(3):
            alone = {"cluster-enabled": "yes", "cluster-port": free_port()}
            nodes.append(stack.enter_context(redis_server(settings=alone | (settings or {}))))
            nodes[-1].call("CLUSTER ADDSLOTSRANGE", 0, 16383)
        folder = stack.enter_context(scratch_folder("twemproxy"))
        proxy = stack.enter_context(Twemproxy(folder, nodes))
        until_sync(proxy.shards_serve)
        yield proxy
