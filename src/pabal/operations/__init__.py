"""Sizing an installation, and checking one."""
