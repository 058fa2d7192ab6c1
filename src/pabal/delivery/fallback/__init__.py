"""Starts a message's next channel once every delivery on the current one has failed."""
