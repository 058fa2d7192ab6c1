"""The parallel consumer against its peers, on one partition of a real Kafka."""
