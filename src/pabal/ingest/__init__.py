"""Intake from Kafka: each caller's own topic takes the same requests as `POST /v1/messages`."""
