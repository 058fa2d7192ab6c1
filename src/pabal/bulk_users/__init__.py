"""Imports, lists and exports users in bulk."""
