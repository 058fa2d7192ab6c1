"""`pabal doctor --send`: takes test messages through each vendor, and reports every step."""
