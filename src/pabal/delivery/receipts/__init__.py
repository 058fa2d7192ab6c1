"""Matches vendors' delivery receipts with the sends that await them."""
