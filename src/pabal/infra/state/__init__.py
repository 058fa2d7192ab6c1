"""State that all processes share: dedup markers, idempotency keys and rate limits.

It lives in Redis in a cluster, and in a SQLite file and memory in the embedded default.
"""
