"""A Redis primary and its replica, watched by three Sentinels."""

from contextlib import ExitStack, contextmanager

import redis

from tests.support.services.ports import HOST, free_port
from tests.support.services.redis import redis_server
from tests.support.services.server import Server, scratch_folder
from tests.support.waiting import until_sync

NAME, PASSWORD = "markers", "of-the-sentinels"


class Sentinel(Server):
    def __init__(self, folder, primary_port, *lines):
        self.port = free_port()
        (folder / "sentinel.conf").write_text(
            f"bind {HOST}\nport {self.port}\nrequirepass {PASSWORD}\n"
            f"sentinel monitor {NAME} {HOST} {primary_port} 2\n"
            f"sentinel down-after-milliseconds {NAME} 2000\n"
            f"sentinel failover-timeout {NAME} 5000\n" + "\n".join(lines)
        )
        super().__init__(["redis-server", "sentinel.conf", "--sentinel"], folder)

    def is_ready(self):
        return b"+monitor" in self.log.read_bytes()

    def call(self, *command):
        with redis.Redis(HOST, self.port, password=PASSWORD, protocol=2) as client:
            return client.execute_command(*command)

    def knows_everyone(self):
        replicas = self.call("SENTINEL SLAVES", NAME)
        is_linked = [each["master-link-status"] for each in replicas] == ["ok"]
        return is_linked and self.call("SENTINEL MASTER", NAME)["num-other-sentinels"] == 2


class WatchedRedis:
    """`primary` and `replica` are as they began."""

    def __init__(self, primary, replica, sentinels):
        self.primary, self.replica, self.sentinels = primary, replica, sentinels
        hosts = ",".join(f"{HOST}:{each.port}" for each in sentinels)
        self.url = f"redis+sentinel://{hosts}/{NAME}?sentinel_password={PASSWORD}"


@contextmanager
def watched_redis(settings=None):
    """A `WatchedRedis` that is ready to fail over. `settings` override redis.conf's."""
    with ExitStack() as stack:
        primary, replica = (stack.enter_context(redis_server(settings=settings)) for _ in range(2))
        replica.call("REPLICAOF", HOST, primary.port)
        until_sync(replica.is_in_step)
        folders = [stack.enter_context(scratch_folder("sentinel")) for _ in range(3)]
        sentinels = [stack.enter_context(Sentinel(folder, primary.port)) for folder in folders]
        until_sync(lambda: all(each.knows_everyone() for each in sentinels))
        yield WatchedRedis(primary, replica, sentinels)
