"""Settings, and credential files as people save them."""

import json

import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, pkcs12

from pabal.providers.vendor import BadCredentials
from tests.providers.deliveries import start, tally
from tests.providers.keys import pem

FILE_SETTING = {"fcm": "credentials_file", "apns": "key_file"}


@pytest.fixture
def files(simulators):
    credentials = simulators.credentials
    key, lock = credentials.apns_key, BestAvailableEncryption(b"password")
    account = json.loads(credentials.service_account_file.read_text())
    return {
        "fcm": json.dumps(account, indent=2),
        "apns": pem(key),
        "google-services": json.dumps({"project_info": {}, "client": []}),
        "user": json.dumps({"type": "authorized_user"}),
        "no project": json.dumps(account | {"project_id": None}),
        "cut key": json.dumps(account | {"private_key": account["private_key"][:300]}),
        "plain token_uri": json.dumps(account | {"token_uri": "http://example.invalid/token"}),
        "rsa": account["private_key"],
        "p384": pem(ec.generate_private_key(ec.SECP384R1())),
        "locked": pem(key, lock),
        "certificate": credentials.ca_file.read_text(),
        "p12": pkcs12.serialize_key_and_certificates(b"key", key, None, None, lock),
        "empty": "",
    }


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_file_saved_on_windows_works(make_provider, kind, files, tmp_path, encoding):
    (path := tmp_path / "키").write_text(files[kind], encoding, newline="\r\n")
    provider = make_provider(kind, **{FILE_SETTING[kind]: str(path)})
    assert tally(await start(provider, 1)) == {"sent": 1}


@pytest.mark.parametrize(
    ("kind", "file", "cause"),
    [
        ("fcm", "google-services", "google-services.json"),
        ("fcm", "user", "not a service account"),
        ("fcm", "no project", "project_id"),
        ("fcm", "cut key", "damaged"),
        ("fcm", "plain token_uri", "token_uri must use https"),
        ("fcm", "apns", "a PEM file"),
        ("fcm", "p12", ".p12"),
        ("fcm", "empty", "not a JSON object"),
        ("apns", "p12", ".p12"),
        ("apns", "rsa", "an RSA key"),
        ("apns", "p384", "not a P-256 key"),
        ("apns", "locked", "password"),
        ("apns", "certificate", "a certificate"),
        ("apns", "fcm", "a JSON file"),
    ],
)
async def test_the_wrong_file_is_named(make_provider, files, tmp_path, kind, file, cause):
    content = files[file]
    (path := tmp_path / "file").write_bytes(content.encode() if type(content) is str else content)
    with pytest.raises(BadCredentials, match=f"^{FILE_SETTING[kind]}.*{cause}") as refusal:
        make_provider(kind, **{FILE_SETTING[kind]: str(path)})
    assert "-----" not in str(refusal.value)


async def test_a_secret_given_in_place_of_its_path_is_not_repeated(make_provider, kind, files):
    with pytest.raises(BadCredentials, match="cannot read") as refusal:
        make_provider(kind, **{FILE_SETTING[kind]: files[kind]})
    assert "-----" not in str(refusal.value)


@pytest.mark.parametrize(("path", "cause"), [(__file__, "no PEM"), (__file__ + "x", "cannot read")])
async def test_a_bad_ca_file_stops_start_up(make_provider, kind, path, cause):
    with pytest.raises(BadCredentials, match=f"^ca_file.*{cause}"):
        make_provider(kind, ca_file=path)


@pytest.mark.parametrize(
    ("kind", "setting", "value"),
    [
        ("apns", "key_id", "short"),
        ("apns", "team_id", "ABCDEFGHIJ\n"),
        ("apns", "bundle_id", "com.example app"),
        ("apns", "environment", "development"),
        ("apns", "url", "https://example.invalid/3/device"),
        ("apns", "bundle", "a typo"),
        ("fcm", "url", "example.invalid"),
        ("fcm", "url", "http://example.invalid"),
        ("fcm", "url", "https://example.invalid:99999"),
        ("fcm", "url", "https://user:secret@example.invalid"),
    ],
)
async def test_a_bad_setting_is_named(make_provider, kind, setting, value):
    with pytest.raises(msgspec.ValidationError, match=setting):
        make_provider(kind, **{setting: value})


async def test_a_scope_says_what_tokens_must_belong_to(make_provider):
    assert make_provider("fcm").scope == "pabal-simulator"
    assert make_provider("apns", environment="sandbox").scope == "sandbox/com.example.app"
