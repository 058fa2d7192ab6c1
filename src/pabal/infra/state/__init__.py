"""Marks and idempotency keys, on Redis or in an embedded file."""
