"""A parallel Kafka consumer, and a message platform built on it."""
