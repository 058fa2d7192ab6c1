"""Apache Kafka in KRaft mode: one node that is both broker and controller."""

import secrets
from contextlib import contextmanager
from pathlib import Path

import trustme
from cryptography.hazmat.primitives import serialization

from tests.support import java
from tests.support.services.ports import HOST, free_port
from tests.support.services.server import Server, scratch_folder

POM = Path(__file__).with_name("kafka.pom.xml")

_USER = "pabal"
_JVM_OPTIONS = [
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
]
_ONE_SMALL_NODE = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SECURE:SASL_SSL,CONTROLLER:PLAINTEXT",
    "auto.create.topics.enable": "false",
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "log.cleaner.dedupe.buffer.size": 4 << 20,
    "log.index.size.max.bytes": 1 << 20,
}
_NO_NEEDLESS_WAITS = {
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 500,
    "group.consumer.min.session.timeout.ms": 500,
    "group.consumer.session.timeout.ms": 10_000,
    "group.consumer.min.heartbeat.interval.ms": 50,
    "group.consumer.heartbeat.interval.ms": 200,
    "group.consumer.assignment.interval.ms": 0,
    # A killed broker cannot register again until its old session has lapsed.
    "broker.session.timeout.ms": 6000,
    "broker.heartbeat.interval.ms": 300,
}


class Kafka(Server):
    """`address` is the plain listener; `sasl` holds librdkafka's properties for the secure one."""

    def __init__(self, folder, settings):
        self.address, secure, controller = (f"{HOST}:{free_port()}" for _ in range(3))
        self.sasl = {
            "bootstrap.servers": secure,
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "PLAIN",
            "sasl.username": _USER,
            "sasl.password": secrets.token_hex(),
            "ssl.ca.location": str(folder / "ca.pem"),
        }
        listeners = f"PLAINTEXT://{self.address},SECURE://{secure}"
        properties = {
            **_ONE_SMALL_NODE,
            **_NO_NEEDLESS_WAITS,
            **_secure_listener(folder, self.sasl["sasl.password"]),
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "advertised.listeners": listeners,
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": folder / "data",
            **settings,
        }
        config = folder / "server.properties"
        config.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        jvm = ["java", *_JVM_OPTIONS, "-cp", java.classpath(POM)]
        super().__init__([*jvm, "kafka.Kafka", config], folder)
        cluster_id = f"--cluster-id={secrets.token_hex(11)}"
        self.run([*jvm, "kafka.tools.StorageTool", "format", cluster_id, "--config", config])

    def is_ready(self):
        return b"Kafka Server started" in self.log.read_bytes()


def _secure_listener(folder, password):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate = authority.issue_cert(HOST)
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    pkcs8 = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    keystore = folder / "broker.pem"
    keystore.write_bytes(pkcs8 + certificate.cert_chain_pems[0].bytes())
    login = "org.apache.kafka.common.security.plain.PlainLoginModule"
    return {
        "sasl.enabled.mechanisms": "PLAIN",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keystore,
        "listener.name.secure.plain.sasl.jaas.config": (
            f'{login} required user_{_USER}="{password}";'
        ),
    }


@contextmanager
def kafka_server(settings=None):
    """A running `Kafka`. `settings` override the broker's properties."""
    with scratch_folder("kafka") as folder, Kafka(folder, settings or {}) as server:
        yield server
