import pytest

from tests.chaos.soak import OF_FILES, OF_PROCESS
from tests.chaos.usage import growths

LEEWAYS = OF_PROCESS | OF_FILES
WARM, END = 600, 1800
LEVELS = dict.fromkeys(OF_FILES, 4) | {"Memory, MiB": 200, "Descriptors": 90, "Threads": 50}


def soak(name, extra):
    """Half an hour in which every measure climbs while it warms up, and `name` gets `extra`."""
    samples = [(at, {n: v * min(at / WARM, 1) for n, v in LEVELS.items()}) for at in range(END)]
    return [(at, values | {name: values[name] + extra(at)}) for at, values in samples]


@pytest.mark.parametrize(
    ("name", "in_all"),
    [
        ("Memory, MiB", 15),
        ("Descriptors", 15),
        ("Threads", 6),
        ("log.db", 3),
        ("state.db", 3),
        ("store.db-wal", 10),
    ],
)
def test_a_planted_leak_is_found(name, in_all):
    [found] = growths(soak(name, lambda at: in_all * at / END), LEEWAYS, WARM)
    assert found.startswith(f"{name} rose")


@pytest.mark.parametrize("extra", [lambda at: at % 60, lambda at: 500 * (at > END - 60)])
def test_warming_up_a_sawtooth_and_a_burst_are_flat(extra):
    assert growths(soak("Memory, MiB", extra), LEEWAYS, WARM) == []


def test_a_run_that_never_got_warm_does_not_pass():
    with pytest.raises(ValueError, match="too few"):
        growths(soak("Threads", lambda at: 0), LEEWAYS, END)
