"""Real Kafka, Redis and PostgreSQL, on free loopback ports and in scratch folders.

Each context manager yields a running server that can also `kill()` and `start()` again, on the
same port and data. No server outlives the process that started it, even if that is killed.
"""

from tests.support.services.kafka import kafka_server
from tests.support.services.ports import free_port
from tests.support.services.postgres import postgres_server
from tests.support.services.redis import redis_server

__all__ = ["free_port", "kafka_server", "postgres_server", "redis_server"]
