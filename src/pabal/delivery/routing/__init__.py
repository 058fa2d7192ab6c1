"""Chooses the provider for a delivery, within rate limits, and fails over from a faulty one."""
