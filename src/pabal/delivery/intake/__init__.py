"""Validates a request, gives its messages their ids and expiry, and appends them to the log."""
