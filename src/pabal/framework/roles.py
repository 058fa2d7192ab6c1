"""The roles that a process can be given: serving the API, or running a stage."""

ROLES = (
    "api",
    "ingest",
    "resolve",
    "send",
    "retry",
    "receipts",
    "fallback",
    "history",
    "dead-letters",
    "campaigns",
    "digests",
    "callbacks",
    "alerts",
)
