"""The log on Apache Kafka."""

from pabal.log.kafka.log import KafkaGroup, KafkaLog

__all__ = ["KafkaGroup", "KafkaLog"]
