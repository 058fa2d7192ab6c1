"""Measurements. `make bench` runs the main ones; each module also runs alone."""
