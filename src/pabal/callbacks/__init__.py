"""Tells callers what became of their messages."""
