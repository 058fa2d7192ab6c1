"""What a process can be told to do: serve the API, or run a stage."""

ROLES = (
    "api",
    "resolve",
    "send",
    "retry",
    "receipts",
    "fallback",
    "history",
    "dead-letters",
    "campaigns",
    "callbacks",
    "alerts",
)
