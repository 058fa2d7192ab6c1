"""Stored message templates, their versions and their rendering."""
