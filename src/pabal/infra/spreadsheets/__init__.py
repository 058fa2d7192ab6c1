"""Reads CSV and xlsx files as people really save them."""
