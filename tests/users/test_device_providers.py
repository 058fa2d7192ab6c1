"""Devices in an app that has several providers of one kind."""

import pytest

from pabal.domain.events import TokenRetirement
from pabal.domain.push_routes import PushRoutes
from pabal.settings import load_settings
from pabal.users.device_store import RegisteredDevice
from tests.history.samples import NOW

ANN = ("shop", "ann")


@pytest.mark.parametrize(
    ("registered_for", "is_only_provider", "is_retired"),
    [
        (None, True, True),
        ("a", False, True),
        (None, False, False),
        ("b", False, False),
        ("removed", True, False),
    ],
)
async def test_only_a_tokens_own_provider_retires_it(
    store, registered_for, is_only_provider, is_retired
):
    await store.devices.register(*ANN, "fcm", "t", NOW, registered_for)
    found_by = {"provider": "a", "provider_scope": "project-a"}
    retirement = TokenRetirement(
        app="shop",
        kind="fcm",
        token="t",
        dead_at=NOW,
        is_only_provider=is_only_provider,
        **found_by,
    )
    await store.devices.retire([retirement] * 2)

    suspended = RegisteredDevice("fcm", "t", NOW, "project-a", registered_for)
    assert (await store.devices.of_users([ANN]))[ANN] == ([] if is_retired else [suspended])


def test_a_token_goes_to_the_provider_it_names_or_else_the_default():
    routes = PushRoutes([("shop", "fcm", "a"), ("shop", "fcm", "b"), ("rider", "fcm", "c")])
    chosen = [routes.choose("shop", "fcm", named) for named in (None, "b", "c", "removed")]
    assert chosen == ["a", "b", "a", "a"]
    assert routes.choose("shop", "apns", "a") is None


@pytest.mark.parametrize(("last_line", "default"), [("", "old"), ("default = true", "new")])
def test_the_default_is_the_first_listed_unless_one_is_marked(tmp_path, last_line, default):
    table = '[providers.{}]\ntype = "fcm"\ncredentials_file = "unread.json"\n'.format
    (tmp_path / "pabal.toml").write_text(table("old") + table("new") + last_line)
    routes = load_settings(tmp_path / "pabal.toml", {}).push_routes
    assert routes.choose("default", "fcm") == default
