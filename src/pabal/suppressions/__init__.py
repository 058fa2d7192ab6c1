"""Bounces and complaints about email, and the list of addresses that get no more."""
