"""Reads a campaign's CSV or xlsx file into numbered rows of text, and finds its header."""
