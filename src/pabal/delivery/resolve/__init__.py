"""Turns a message to a user into one delivery for each of their addresses."""
