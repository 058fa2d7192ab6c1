"""An audience's filter, from its JSON to the users whom the database selects."""

import random
from functools import cache

from msgspec import json

from pabal.bulk_users.api import parse_filter
from pabal.domain.messages import InvalidField
from pabal.users.rules import canonical_locale
from tests.audiences.reference import belongs, listed, members, random_audience, random_users
from tests.fuzz.database import scratch_store
from tests.support.users import import_users

CODEC = json


def seeds():
    return [json.encode(random_audience(random.Random(seed))) for seed in range(30)]


def check(data):
    try:
        audience = parse_filter(data.decode(errors="surrogateescape"))
    except InvalidField as error:
        refused = error.field
    else:
        store, run = scratch_store("audiences")
        stated = json.decode(json.encode(audience))
        if "locale" in stated:
            stated["locale"] = list(map(canonical_locale, listed(stated["locale"])))
        expected = sorted(user["user"] for user in _users() if belongs(user, stated))
        assert sorted(run(members(store, audience, 500))) == expected
        return True
    assert refused.startswith("filter")
    return False


@cache
def _users():
    store, run = scratch_store("audiences")
    users = random_users(random.Random(1))
    assert not run(import_users(store, users))
    return users
