"""Fuzz targets for the parsers that Pabal has of its own, one to a module.

A target has `seeds()`, which returns well-formed inputs; `CODEC`, their encoding if `mutations`
knows it; and `check(data)`. That returns whether the parser accepted the input, and raises if the
parser failed in an undocumented way or returned something unsound.
"""

TARGETS = [
    "offset_maps",
    "shared_records",
    "event_columns",
    "history_blocks",
    "audience_filters",
    "user_tokens",
]
