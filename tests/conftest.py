"""Real services, each started when the first test asks for it.

These are shared by the whole run. A test that kills a service starts one of its own.
"""

import gc
import secrets
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from tests.support.services import kafka_server, postgres_server, redis_server
from tests.support.services.pgbouncer import pgbouncer

pytest_plugins = [
    "tests.support.ordering",
    "tests.support.site_fixtures",
    "tests.support.store_fixtures",
]

settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")

gc.set_threshold(50_000, 20, 100)  # As in a serving process.


def pytest_addoption(parser):
    about = "Reach PostgreSQL through PgBouncer in transaction mode."
    parser.addoption("--pgbouncer", action="store_true", help=about)


def pytest_collection_finish():
    """Spare the garbage collector from walking every module and collected test again and again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def shared_kafka():
    with kafka_server() as server:
        server.reserve_producer_ids()
        yield server


@pytest.fixture(scope="session")
def shared_redis():
    with redis_server() as server:
        yield server


@pytest.fixture(scope="session")
def shared_postgres(pytestconfig):
    with postgres_server() as server, ExitStack() as stack:
        if pytestconfig.getoption("pgbouncer"):
            server.pooler = stack.enter_context(pgbouncer(server))
        yield server


@pytest.fixture(scope="session")
def kafka(shared_kafka):
    """The bootstrap address. Topics are not created automatically."""
    return shared_kafka.address


@pytest.fixture
def kafka_sasl(shared_kafka):
    """librdkafka's properties for the same broker, over TLS and with a password."""
    return dict(shared_kafka.sasl)


@pytest.fixture
def redis_url(shared_redis):
    """An empty Redis."""
    shared_redis.call("FLUSHALL")
    return shared_redis.url


@pytest.fixture
def postgres_url(shared_postgres):
    """An empty database."""
    with shared_postgres.database() as url:
        yield url


@pytest.fixture
def unique_name():
    """A name for a topic or a group that no other test uses."""
    return f"test-{secrets.token_hex(6)}"
