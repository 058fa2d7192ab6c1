"""Apache Kafka in KRaft mode: one node or several, each both broker and controller."""

import os
import secrets
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import trustme
from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import AdminClient
from cryptography.hazmat.primitives import serialization

from tests.support import java
from tests.support.services.ports import HOST, free_port
from tests.support.services.server import Server, scratch_folder
from tests.support.waiting import until_sync

POM = Path(__file__).with_name("kafka.pom.xml")

_USER = "pabal"
_JVM_OPTIONS = [
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
]
_ONE_SMALL_NODE = {
    "process.roles": "broker,controller",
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
    "log.cleaner.backoff.ms": 1000,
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
_REPLICATED = {
    "offsets.topic.num.partitions": 3,
    "offsets.topic.replication.factor": 3,
    "transaction.state.log.replication.factor": 3,
    "transaction.state.log.min.isr": 2,
    "min.insync.replicas": 2,
    # Each write makes a follower's fetch look through all of that fetcher's partitions.
    "num.replica.fetchers": 4,
    # A broker that has come back soon leads its partitions again.
    "leader.imbalance.check.interval.seconds": 5,
}


class Quorum:
    """What the nodes of one cluster must agree on before any of them starts."""

    def __init__(self, size):
        self.cluster_id = secrets.token_hex(11)
        self.controllers = {node_id: f"{HOST}:{free_port()}" for node_id in range(1, size + 1)}
        self.voters = ",".join(f"{node_id}@{at}" for node_id, at in self.controllers.items())


class Kafka(Server):
    """`address` is the plain listener; `sasl` holds librdkafka's properties for the secure one."""

    def __init__(self, folder, settings, quorum, node_id, plug_ins=()):
        self.address, secure = (f"{HOST}:{free_port()}" for _ in range(2))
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
            "node.id": node_id,
            "listeners": f"{listeners},CONTROLLER://{quorum.controllers[node_id]}",
            "advertised.listeners": listeners,
            "controller.quorum.voters": quorum.voters,
            "log.dirs": folder / "data",
            **settings,
        }
        config = folder / "server.properties"
        config.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        classpath = os.pathsep.join([java.classpath(POM), *map(str, plug_ins)])
        jvm = ["java", *_JVM_OPTIONS, "-cp", classpath]
        super().__init__([*jvm, "kafka.Kafka", config], folder)
        cluster_id = f"--cluster-id={quorum.cluster_id}"
        self.run([*jvm, "kafka.tools.StorageTool", "format", cluster_id, "--config", config])

    def is_ready(self):
        return b"Kafka Server started" in self.log.read_bytes()

    def reserve_producer_ids(self):
        """A new broker has none, so it makes its first producer retry, which logs a warning."""
        properties = {"bootstrap.servers": self.address, "transactional.id": "first"}
        Producer(properties | {"log_level": 0}).init_transactions(120)


class KafkaCluster:
    """`nodes` are by broker id, and each can be killed and started by itself. Every call blocks."""

    def __init__(self, nodes):
        self.nodes = nodes
        self.address = ",".join(node.address for node in nodes.values())

    def start(self):
        """Those that are not running, together, since none is ready without a majority."""
        with ThreadPoolExecutor() as pool:
            list(pool.map(Kafka.start, self.nodes.values()))

    def kill(self):
        for node in self.nodes.values():
            node.kill()

    def admin(self):
        """Keep it until its answers have come."""
        return AdminClient({"bootstrap.servers": self.address, "log_level": 0})

    def topics(self):
        """Their metadata by name, less Kafka's own."""
        topics = self.admin().list_topics(timeout=60).topics
        return {name: topic for name, topic in topics.items() if not name.startswith("__")}

    def wait_in_sync(self):
        """Until every replica has caught up, so that another node can be spared."""
        admin = self.admin()

        def is_in_sync():
            try:
                topics = admin.list_topics(timeout=5).topics.values()
            except KafkaException:
                return False
            partitions = [each for topic in topics for each in topic.partitions.values()]
            return all(len(each.isrs) == len(each.replicas) for each in partitions)

        until_sync(is_in_sync, timeout=120)

    def delete_topics(self):
        admin, names = self.admin(), list(self.topics())
        for deletion in admin.delete_topics(names).values() if names else ():
            deletion.result()

    def copy_logs(self, folder):
        for node_id, node in self.nodes.items():
            shutil.copy(node.log, folder / f"kafka-{node_id}.log")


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
        "sasl.enabled.mechanisms": "PLAIN,OAUTHBEARER",
        # It accepts any unsigned token that has not expired.
        "listener.name.secure.oauthbearer.sasl.jaas.config": (
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required"
            f' unsecuredLoginStringClaim_sub="{_USER}";'
        ),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keystore,
        "listener.name.secure.plain.sasl.jaas.config": (
            f'{login} required user_{_USER}="{password}";'
        ),
    }


@contextmanager
def kafka_server(settings=None, plug_ins=()):
    """A running `Kafka`. `settings` override its properties; `plug_ins` join its classpath."""
    with (
        scratch_folder("kafka") as folder,
        Kafka(folder, settings or {}, Quorum(1), 1, plug_ins) as server,
    ):
        yield server


@contextmanager
def kafka_cluster(size=3):
    """A running `KafkaCluster`. With three nodes, all is kept thrice and written at least twice."""
    quorum, settings = Quorum(size), _REPLICATED if size >= 3 else {}
    with ExitStack() as stack:
        folders = {n: stack.enter_context(scratch_folder("kafka")) for n in quorum.controllers}
        with ThreadPoolExecutor() as pool:
            nodes = pool.map(lambda n: (n, Kafka(folders[n], settings, quorum, n)), folders)
        cluster = KafkaCluster(dict(nodes))
        stack.callback(cluster.kill)
        cluster.start()
        yield cluster
