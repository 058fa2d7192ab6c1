"""Stopping messages: holds on a kind of message, and cancellation of a single one."""
