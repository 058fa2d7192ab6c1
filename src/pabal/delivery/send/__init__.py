"""Checks the policy for a delivery, and calls its provider."""
