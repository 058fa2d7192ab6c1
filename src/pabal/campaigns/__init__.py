"""Bulk sends from a file: reading it, checking its rows, and feeding them to the log."""
