"""Every fuzz target on a few seeded mutations. `make fuzz` searches much further."""

import random
from collections import Counter
from importlib import import_module

import pytest

from tests.fuzz import TARGETS
from tests.fuzz.database import closing_scratch_stores
from tests.fuzz.mutations import mutated

SLOW = {"history_blocks": 150, "audience_filters": 300, "event_columns": 500}


@pytest.fixture(scope="module", autouse=True)
def stores():
    with closing_scratch_stores():
        yield


@pytest.mark.parametrize("name", TARGETS)
def test_a_damaged_input_is_refused_or_read_soundly(name):
    target, rng = import_module(f"tests.fuzz.{name}"), random.Random(1)
    seeds, outcomes = list(target.seeds()), Counter()
    for _ in range(SLOW.get(name, 2000)):
        data = rng.choice(seeds)
        for _ in range(rng.choice([1, 1, 2])):
            data = mutated(data, rng, target.CODEC)
        outcomes[target.check(data)] += 1
    assert min(outcomes[True], outcomes[False]) >= 10, outcomes
