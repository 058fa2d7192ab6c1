"""Starts the longest files first, so that no worker is left with one when the others are done."""

LONGEST = [
    "tests/delivery/routing/test_failover.py",
    "tests/consumer/test_processes.py",
    "tests/cli/test_install.py",
    "tests/platform/test_outages.py",
    "tests/platform/test_guarantees.py",
    "tests/packages/test_install.py",
    "tests/usage/test_platform.py",
]
"""Those that mostly wait alternate with those that mostly compute."""


def pytest_collection_modifyitems(items):
    places = {path: place for place, path in enumerate(LONGEST)}
    items.sort(key=lambda item: places.get(item.nodeid.partition("::")[0], len(places)))
