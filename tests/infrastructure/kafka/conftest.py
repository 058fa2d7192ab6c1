"""A broker with the authorizer on, and the operator who sets it up."""

import asyncio
import json
import os
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from tests.support.java import classpath
from tests.support.services.kafka import POM, kafka_server
from tests.support.site import open_site

HERE = Path(__file__).parent
AUTHORIZER = {
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": "User:ANONYMOUS",  # The plain listener is the operator's.
    "listener.name.secure.oauthbearer.sasl.server.callback.handler.class": "MskTokens",
    # As on MSK, a connection must sign in again before its token expires.
    "listener.name.secure.oauthbearer.connections.max.reauth.ms": 3_600_000,
}


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    classes = tmp_path_factory.mktemp("classes")
    javac = ["javac", "-proc:none", "-cp", classpath(POM), "-d", classes, HERE / "MskTokens.java"]
    subprocess.run(javac, check=True)
    with kafka_server(AUTHORIZER, plug_ins=[classes]) as server:
        server.reserve_producer_ids()
        yield server


@pytest.fixture
def run_as_operator(broker, tmp_path):
    """Runs a shell script that calls Kafka's tools. They run after it, to share one JVM."""
    for tool in ("kafka-topics.sh", "kafka-acls.sh"):
        (tmp_path / tool).write_text(f"#!/bin/sh\nprintf '%s\\t' {tool} \"$@\"; echo\n")
        (tmp_path / tool).chmod(0o755)

    def run(script):
        shell = ["sh", "-c", script, "setup.sh", "--bootstrap-server", broker.address]
        path = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
        calls = subprocess.run(shell, env=path, capture_output=True, check=True).stdout
        java = ["java", "-XX:TieredStopAtLevel=1", "-cp", classpath(HERE / "tools.xml")]
        done = subprocess.run([*java, HERE / "Tools.java"], input=calls, capture_output=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return lambda script: asyncio.to_thread(run, script)


@pytest.fixture
def open_managed_site(redis_url, postgres_url, tmp_path):
    """A site that is not yet started, with these Kafka properties and further settings."""

    @asynccontextmanager
    async def open_one(properties, prefix, toml="", topics=""):
        kafka = "".join(f'"{name}" = {json.dumps(value)}\n' for name, value in properties.items())
        toml = f"""
[kafka]\n{kafka}{toml}
[redis]\nurl = "{redis_url}"
[database]\nurl = "{postgres_url}"
[topics]\nprefix = "{prefix}"\npartitions = 1\nreplication = 1\n{topics}
"""
        providers = {"android": {}, "solapi": {}}
        async with open_site(tmp_path, toml, start=False, providers=providers) as site:
            yield site

    return open_one
