"""Backing up an embedded installation, restoring either kind, and moving to a cluster."""
