"""Subscriptions, the list of hosts, payloads and keys. Nothing here opens a connection."""

import json
from pathlib import Path

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from typer.testing import CliRunner

from pabal.channels.webpush import subscription_token
from pabal.cli import app
from pabal.domain.masking import masked
from pabal.domain.messages import Content, InvalidField
from pabal.domain.subscriptions import Subscription, base64url, device_identity, from_base64url
from pabal.providers.webpush import WebPush, WebPushSettings, payload, vapid
from pabal.simulator.webpush import SimulatedBrowser
from tests.support.node import run_node

# RFC 8291, section 5.
TEXT = "When I grow up, I want to be a watermelon"
BROWSER_PRIVATE = "q1dXpw3UpT5VOmu_cf_v6ih07Aems3njxI-JWgLcM94"
P256DH = "BCVxsr7N_eNgVRqvHtD0zTZsEc6-VV-JvLexhqUzORcxaOzi6-AYWXvTBHm4bjyPjs7Vd8pZGH6SRpkNtoIAiw4"
AUTH = "BTBZMqHH6r4Tts7J_aSIgg"
SENDER_PRIVATE = "yfWPiYE-n46HLnH0KqZOF1fJJU3MYrct3AELtAQ-oRw"
SALT = "DGv6ra1nlYgDCS1FRnbzlw"
BODY = (
    "DGv6ra1nlYgDCS1FRnbzlwAAEABBBP4z9KsN6nGRTbVYI_c7VJSPQTBtkgcy27mlmlMoZIIgDll6e3vCYLocInmYWAmS"
    "6TlzAC8wEqKK6PBru3jl7A_yl95bQpu6cVPTpK4Mqgkf1CXztLVBSt2Ks3oZwbuwXPXLWyouBWLVWGNWQexSgSxsj_Qu"
    "lcy4a-fN"
)
DEFAULTS = WebPushSettings(key_file=Path("unread.pem"), subject="mailto:push@example.com")
ID = "1" * 32


def token(endpoint="https://push.example.net/push/JzLQ3raZJfFBR0aqvOMsLrt54w4rJUsV", **keys):
    given = {"endpoint": endpoint, "keys": {"p256dh": P256DH, "auth": AUTH} | keys}
    return subscription_token(json.dumps(given), "KR")


def private_key(text):
    return ec.derive_private_key(int.from_bytes(from_base64url(text)), ec.SECP256R1())


def test_encryption_matches_the_example_in_rfc_8291():
    subscription, sender = Subscription.from_token(token()), private_key(SENDER_PRIVATE)
    body = payload.encrypt(TEXT.encode(), subscription, sender, from_base64url(SALT))
    assert base64url(body) == BODY


def test_the_simulator_decrypts_the_example_in_rfc_8291():
    browser = SimulatedBrowser()
    assert browser.decrypt(from_base64url(BODY)) is None
    browser.key, browser.auth_secret = private_key(BROWSER_PRIVATE), from_base64url(AUTH)
    assert browser.decrypt(from_base64url(BODY)) == TEXT


def test_npms_http_ece_decrypts_payloads_up_to_the_largest():
    room = payload.MAX_BYTES - len(payload.build(Content(body="x"), ID)) + 1
    contents = [Content("주문 🛵", "Hi", {"a": "b"})] * 2 + [Content(body="x" * room)]
    texts = [payload.build(content, ID) for content in contents]
    bodies = [payload.encrypt(text, Subscription.from_token(token())) for text in texts]
    program = """
        const privateKey = require("crypto").createECDH("prime256v1");
        privateKey.setPrivateKey(given.key, "base64url");
        const options = { version: "aes128gcm", privateKey, authSecret: given.auth };
        const ece = require("http_ece");
        const decrypt = (body) => ece.decrypt(Buffer.from(body, "base64url"), options);
        console.log(JSON.stringify(given.bodies.map((body) => decrypt(body).toString())));
    """
    given = {"key": BROWSER_PRIVATE, "auth": AUTH, "bodies": list(map(base64url, bodies))}
    assert run_node(program, given) == [text.decode() for text in texts]
    assert len(bodies[-1]) == 4096
    assert bodies[0][:16] != bodies[1][:16], "the salt is new each time"
    assert bodies[0][21:86] != bodies[1][21:86], "the sender's key is new each time"
    with pytest.raises(InvalidField, match="3,994 bytes") as refusal:
        WebPush.check_content(Content(body="x" * (room + 1)))
    assert (refusal.value.field, refusal.value.code) == ("body", "payload_too_large")


def test_a_subscription_has_one_spelling_and_is_identified_by_its_endpoint():
    stored = token("https://push.example.net/a")
    padded = P256DH.replace("-", "+").replace("_", "/") + "="
    assert token("HTTPS://Push.Example.net:443/a", p256dh=padded) == stored
    assert subscription_token(stored, "KR") == stored
    assert device_identity(stored) == "https://push.example.net/a"
    assert masked(stored) == "….net/a"


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"endpoint": "http://push.example.net/a"}, "https URL"),
        ({"endpoint": "https://push.example.net@other.example/a"}, "https URL"),
        ({"endpoint": "https://other.example\\.push.example.net/a"}, "https URL"),
        ({"endpoint": "https://other.example#.push.example.net/a"}, "https URL"),
        ({"endpoint": "https://other.example?.push.example.net/a"}, "https URL"),
        ({"endpoint": "https://a..example.net/a"}, "https URL"),
        ({"endpoint": f"https://{'a' * 64}.example.net/a"}, "https URL"),
        ({"endpoint": "https://push.example.net/a\r\nb: c"}, "https URL"),
        ({"endpoint": "https://push.example.net/" + "a" * 2048}, "2,048"),
        ({"endpoint": "https://push.example.net/" + "a" * 50_000}, "4,096"),
        ({"auth": AUTH[:-2]}, "auth must be 16 bytes"),
        ({"auth": "!" * 22}, "auth must be 16 bytes"),
        ({"auth": None}, "has endpoint"),
        ({"p256dh": AUTH}, "p256dh must be 65 bytes"),
        ({"p256dh": "B" + "A" * 86}, "not a P-256"),
    ],
)
def test_a_malformed_subscription_is_refused_with_the_cause(given, reason):
    with pytest.raises(ValueError, match=reason):
        token(**given)


@pytest.mark.parametrize(
    "host",
    [
        "fcm.googleapis.com",
        "updates.push.services.mozilla.com",
        "web.push.apple.com",
        "wns2-sg2p.notify.windows.com",
    ],
)
def test_the_browsers_push_services_are_allowed_by_default(host):
    assert DEFAULTS.service_of(host) is not None


@pytest.mark.parametrize(
    "host",
    [
        "127.0.0.1",
        "localhost",
        "push.example.net",
        "fcm.googleapis.com.example",
        "fcm.googleapis.com:8443",
        "x.fcm.googleapis.com",
        "notpush.apple.com",
        "web.push.apple.com:8443",
    ],
)
def test_any_other_host_is_refused_by_default(host):
    with pytest.raises(InvalidField) as refusal:
        WebPush.check_token(DEFAULTS, token(f"https://{host}/fcm.googleapis.com"))
    assert refusal.value.code == "host_not_allowed"


@pytest.mark.parametrize(
    "wrong",
    [
        {"subject": "push@example.com"},
        {"allowed_hosts": ()},
        {"allowed_hosts": ("*",)},
        {"allowed_hosts": ("*.com",)},
        {"allowed_hosts": ("https://push.example.net",)},
        {"service_concurrency": 0},
    ],
)
def test_a_bad_setting_is_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        WebPushSettings(**{"key_file": Path("a"), "subject": "https://example.com"} | wrong)


def test_a_vapid_token_is_reused_until_half_of_its_life_is_gone():
    key, now = private_key(SENDER_PRIVATE), 2_000_000_000
    tokens = vapid.VapidToken(key, "mailto:a@example.com", "https://push.example.net")
    first = tokens.header(now)
    assert tokens.header(now + 5 * 3600) is first
    renewed = tokens.header(now + 7 * 3600).decode().partition("t=")[2].partition(",")[0]
    claims = jwt.decode(renewed, key.public_key(), ["ES256"], audience="https://push.example.net")
    assert (claims["sub"], claims["exp"]) == ("mailto:a@example.com", now + 19 * 3600)


def test_the_command_never_replaces_a_key_and_reads_another_librarys(tmp_path):
    def run(name):
        return CliRunner().invoke(app, ["vapid-keys", str(tmp_path / name)])

    public = run("new.pem").stdout.splitlines()[-1]
    assert len(from_base64url(public)) == 65
    assert run("new.pem").stdout == f"{public}\n"
    assert (tmp_path / "new.pem").stat().st_mode & 0o077 == 0
    (tmp_path / "raw").write_text(f"{BROWSER_PRIVATE}\n")
    assert run("raw").stdout == f"{P256DH}\n"
    (tmp_path / "public").write_text(P256DH)
    assert "expected a PEM private key" in run("public").output
    assert "cannot write" in run("missing/new.pem").output
