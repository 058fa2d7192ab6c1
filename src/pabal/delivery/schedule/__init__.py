"""Keeps long waits in the database: for `send_at`, for the morning, or for a hold."""
