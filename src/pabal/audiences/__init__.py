"""Selects the users of an app by their attributes, locale or platform."""
