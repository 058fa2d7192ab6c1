"""Pabal's guarantees under faults, judged from outside: `python -m tests.chaos --help`."""
