"""Plumbing that every feature uses: SQL, shared state, batching, retries, metrics and tracing."""
