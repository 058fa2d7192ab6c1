"""API keys, what each may do, and the audit trail of admin actions."""
