"""Deliveries and records that were given up, and the jobs that replay or discard them."""
