"""Roles from an identity provider's claims, and the `[console.oidc]` settings."""

import pytest
from msgspec.structs import replace
from starlette.requests import Request

from pabal.console.oidc import OidcSignIn
from pabal.console.people import People
from pabal.settings import load_settings
from pabal.settings.loading import BadSettings
from tests.console.identity_provider import oidc_toml
from tests.support.services import free_port

TOML = f'apps = ["shop"]\npublic_url = "https://pabal.test"\n{oidc_toml("https://sso.test/realm")}'


def load(folder, toml=TOML, **environment):
    (folder / "pabal.toml").write_text(toml)
    return load_settings(folder / "pabal.toml", environment).console.oidc


@pytest.mark.parametrize(
    ("groups", "roles", "apps"),
    [
        (["help", "ops", "other"], ("operator", "support"), ()),
        (["shop-ads", "main-ads"], ("marketer",), ("default", "shop")),
        ("admins", ("admin",), ()),
        (["Admins", "admins ", ["admins"], 7], (), ()),
        ({"admins": False}, (), ()),
        (None, (), ()),
    ],
)
def test_roles_come_from_exact_group_names(tmp_path, groups, roles, apps):
    person = People(load(tmp_path)).from_claims({"sub": "1", "groups": groups})
    assert (person.roles, person.apps) == (roles, apps)


@pytest.mark.parametrize(
    ("claims", "name"),
    [
        ({"email": "kim@example.com", "preferred_username": "kim"}, "oidc:kim@example.com"),
        ({"email": "boss@example.com", "email_verified": False}, "oidc:17"),
        ({"preferred_username": "김\x00민수\n"}, "oidc:김민수"),
    ],
)
def test_a_person_is_named_by_what_the_provider_vouches_for(tmp_path, claims, name):
    people = People(load(tmp_path))
    person = people.from_claims({"sub": "17", "groups": ["ops"], **claims})
    assert person.name == name
    assert people.by_id(person.id) == person


def test_changing_the_roles_or_the_secret_changes_what_signs_sessions(tmp_path):
    settings = load(tmp_path)
    changed = [
        replace(settings, roles=replace(settings.roles, admin=())),
        load(tmp_path, PABAL_CONSOLE__OIDC__CLIENT_SECRET="another"),
    ]
    ours, again, *others = (
        People(each).from_claims({"sub": "1"}).digest for each in (settings, settings, *changed)
    )
    assert ours == again
    assert ours not in others


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("https://sso", "http://sso", "issuer must use https"),
        ('public_url = "https://pabal.test"', "", "redirect_url: is required"),
        ('apps = ["shop"]', "", "'shop' is not a known app"),
        ("support =", "supporter =", "supporter"),
        ("client_id", 'scopes = ["email"]\nclient_id', "must include openid"),
        ("client_id", 'redirect_url = "https://a.test/"\nclient_id', "must end with"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, old, new, error):
    with pytest.raises(BadSettings, match=error):
        load(tmp_path, TOML.replace(old, new))


async def test_a_provider_that_is_down_leads_back_to_the_sign_in_page(tmp_path):
    settings = replace(load(tmp_path), issuer=f"http://127.0.0.1:{free_port()}")
    sign_in = OidcSignIn(settings, "https://pabal.test", People(settings), sessions=None)
    answer = await sign_in.start(Request({"type": "http", "query_string": b""}))
    assert answer.headers["location"] == "./?refused=provider_failed"
