"""Decides whether a failed call is tried again, and holds the delivery until it is due."""
