"""The topics and permissions that an installation needs, for whoever runs its Kafka. No I/O."""

import re
import shlex
from typing import Any

from msgspec import Struct

from pabal.framework.topics import topics_of
from pabal.log.kafka.admin import USUAL_REPLICATION, topic_config
from pabal.settings import Settings

_CLUSTER_ARN = re.compile(r"(arn:[\w-]+:kafka:[\w-]+:\d{12}):cluster/([\w-]+/[\w-]+)")
_PREAMBLE = """\
#!/bin/sh
# Creates what Pabal needs on Kafka, and can be run again. Run it as an administrator:
#   sh THIS_FILE --bootstrap-server HOST:PORT --command-config admin.properties
set -e
"""


class NeededTopic(Struct):
    name: str
    partitions: int
    replication: int
    config: dict[str, str]


class NeededAcl(Struct):
    """Allows operations on every topic, or every group, whose name starts with `prefix`."""

    principal: str
    resource: str
    prefix: str
    operations: list[str]


class KafkaSetup(Struct):
    topics: list[NeededTopic]
    acls: list[NeededAcl]


def setup_for(settings: Settings, principal: str | None) -> KafkaSetup:
    """Return the topics that these settings need, and the ACLs for `principal` if there is one."""
    partitions = settings.topics.partitions
    replication = settings.topics.replication or USUAL_REPLICATION
    topics = [
        NeededTopic(topic.name, partitions, replication, topic_config(topic, replication))
        for topic in topics_of(settings)
    ]
    if principal is None:
        return KafkaSetup(topics, [])
    # By prefix, so that they also cover a new provider's topics, and callers' request topics.
    prefix = f"{settings.topics.prefix}."
    on_topics = NeededAcl(principal, "topic", prefix, ["Read", "Write"])
    return KafkaSetup(topics, [on_topics, NeededAcl(principal, "group", prefix, ["Read"])])


def as_script(setup: KafkaSetup) -> str:
    """Return a shell script of Kafka's own tools, which passes its arguments on to each."""
    lines = [_PREAMBLE]
    for topic in setup.topics:
        options = ["--create", "--if-not-exists", "--topic", topic.name]
        options += ["--partitions", str(topic.partitions)]
        options += ["--replication-factor", str(topic.replication)]
        for name, value in topic.config.items():
            options += ["--config", f"{name}={value}"]
        lines.append(f'kafka-topics.sh "$@" {shlex.join(options)}')
    lines.append("")
    for acl in setup.acls:
        options = ["--add", "--allow-principal", acl.principal]
        for operation in acl.operations:
            options += ["--operation", operation]
        options += [f"--{acl.resource}", acl.prefix, "--resource-pattern-type", "prefixed"]
        lines.append(f'kafka-acls.sh "$@" {shlex.join(options)}')
    return "\n".join(lines).rstrip()


def iam_policy(settings: Settings, cluster_arn: str) -> dict[str, Any]:
    """Return the same permissions for an MSK cluster. Raises `ValueError` for any other ARN."""
    if not (parts := _CLUSTER_ARN.fullmatch(cluster_arn)):
        raise ValueError("must read arn:aws:kafka:REGION:ACCOUNT:cluster/NAME/UUID")
    account, ours = parts[1], f"{parts[2]}/{settings.topics.prefix}.*"
    actions = {
        cluster_arn: ["Connect", "WriteDataIdempotently"],
        f"{account}:topic/{ours}": ["DescribeTopic", "ReadData", "WriteData"],
        f"{account}:group/{ours}": ["DescribeGroup", "AlterGroup"],
    }
    statements = [
        {"Effect": "Allow", "Action": [f"kafka-cluster:{name}" for name in names], "Resource": arn}
        for arn, names in actions.items()
    ]
    return {"Version": "2012-10-17", "Statement": statements}
