"""Shows each caller's backlog and latency, and sets its share of the lanes."""
