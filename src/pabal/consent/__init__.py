"""Consent to advertisements, quiet hours, unsubscribing, and the wording that the law requires."""
