"""API keys: storing them, authenticating callers, and enforcing scopes and rate limits."""
