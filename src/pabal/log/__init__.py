"""What the consumer reads and the stages write: Kafka, or an embedded file."""
