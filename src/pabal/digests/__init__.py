"""Digests: the messages of a category that one user gets within a window become one."""
