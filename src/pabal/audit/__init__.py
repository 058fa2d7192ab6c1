"""The audit trail: a record of who did what as an admin, and with what outcome."""
