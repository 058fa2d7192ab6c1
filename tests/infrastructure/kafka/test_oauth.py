"""Each way to get an OAuth token, against a broker that makes clients sign in again."""

import asyncio
import base64
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs

import jwt
import pytest

from tests.support.site import fcm_token, push
from tests.support.waiting import until

ROLE = "arn:aws:iam::111122223333:role/sender"
ASSUMED = """<AssumeRoleResponse><AssumeRoleResult><Credentials>
<AccessKeyId>pabal</AccessKeyId><SecretAccessKey>made-up</SecretAccessKey>
<SessionToken>made-up</SessionToken><Expiration>2099-01-01T00:00:00Z</Expiration>
</Credentials></AssumeRoleResult></AssumeRoleResponse>"""
_is_set_up = set()


def token(life):
    claims = {"sub": "pabal", "iat": int(time.time()) - 1, "exp": int(time.time() + life)}
    return jwt.encode(claims, None, "none")


def own_token(config):
    assert config == "scope=kafka"
    return token(600), time.time() + 600


@contextmanager
def answering(answer):
    """A server on loopback. Yields its URL, and the headers and form of each POST that it got."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            form = self.rfile.read(int(self.headers["content-length"])).decode()
            asked.append((self.headers, parse_qs(form)))
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(answer().encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


@pytest.fixture
def tls(broker, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return {name: broker.sasl[name] for name in ("bootstrap.servers", "ssl.ca.location")}


@pytest.fixture
def aws(monkeypatch, tmp_path):
    """Made-up credentials, so the SDK looks for no others. The broker takes the id as a name."""
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "pabal")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("TZ", "Asia/Seoul")  # Older signers took their expiry for local time.
    return '[kafka.oauth]\ntype = "aws-msk-iam"\nregion = "ap-northeast-2"\n'


@pytest.fixture
def start(run_as_operator, broker):
    async def set_up_and_start(site, *options):
        if broker not in _is_set_up:
            script = await site.pabal("kafka-setup", "--principal", "User:pabal")
            await run_as_operator(script.stdout)
            _is_set_up.add(broker)
        await site.start(*options)

    return set_up_and_start


async def assert_works(site):
    assert (await site.fate(push({"fcm": fcm_token()})))["status"] == "sent"
    for command in (["doctor"], ["offsets", "oauth.send.realtime"]):
        done = await site.pabal(*command)
        assert done.returncode == 0, done.stdout + done.stderr
    assert await site.stop() == 0


async def test_msk_iam_with_the_sdks_own_credentials(tls, aws, open_managed_site, start):
    async with open_managed_site(tls, "oauth", aws) as site:
        await start(site, "--workers", "2")
        await assert_works(site)


async def test_msk_iam_assumes_a_role_once_for_all_of_a_processs_clients(
    tls, aws, open_managed_site, start, monkeypatch
):
    with answering(lambda: ASSUMED) as (sts, asked):
        monkeypatch.setenv("AWS_ENDPOINT_URL", sts)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "nobody")
        async with open_managed_site(tls, "oauth", f'{aws}role_arn = "{ROLE}"') as site:
            await start(site)
            await assert_works(site)
    assert [form["RoleArn"] for _, form in asked] == [[ROLE]] * 3  # serve, doctor and offsets


async def test_a_file_is_followed_as_its_tokens_expire(tls, open_managed_site, start, tmp_path):
    file, issued = tmp_path / "token", []

    def rotate():
        issued.append(token(life=15))
        (draft := file.with_suffix(".new")).write_text(f"{issued[-1]}\n")
        draft.replace(file)

    async def keep_rotating():
        while True:
            await asyncio.sleep(2)
            rotate()

    rotate()
    rotating = asyncio.create_task(keep_rotating())
    oauth = '[kafka.oauth]\ntype = "file"\ntoken_file = "token"\nextensions = { pool = "p-1" }'
    try:
        async with open_managed_site(tls, "oauth", oauth) as site:
            await start(site)
            expiry = jwt.decode(issued[-1], options={"verify_signature": False})["exp"]
            await until(lambda: time.time() > expiry + 1)
            await assert_works(site)
    finally:
        rotating.cancel()


async def test_a_function_of_ones_own(tls, open_managed_site, start, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]), prepend=":")
    oauth = '[kafka.oauth]\ntype = "function"\n'
    oauth += 'function = "tests.infrastructure.kafka.test_oauth:own_token"'
    properties = tls | {"sasl.oauthbearer.config": "scope=kafka"}
    async with open_managed_site(properties, "oauth", oauth) as site:
        await start(site)
        await assert_works(site)


async def test_client_credentials_through_librdkafka(tls, open_managed_site, start):
    with answering(lambda: json.dumps({"access_token": token(600)})) as (url, asked):
        oidc = {
            "method": "oidc",
            "client.id": "id",
            "client.secret": "s",
            "token.endpoint.url": url,
        }
        properties = tls | {"security.protocol": "SASL_SSL", "sasl.mechanism": "OAUTHBEARER"}
        properties |= {f"sasl.oauthbearer.{name}": value for name, value in oidc.items()}
        async with open_managed_site(properties, "oauth") as site:
            await start(site)
            await assert_works(site)
    assert asked[0][0]["authorization"] == f"Basic {base64.b64encode(b'id:s').decode()}"


async def test_the_doctor_says_why_there_is_no_token(tls, open_managed_site, tmp_path):
    (tmp_path / "token").write_text(token(life=-10))
    oauth = '[kafka.oauth]\ntype = "file"\ntoken_file = "token"'
    async with open_managed_site(tls, "oauth", oauth) as site:
        done = await site.pabal("doctor", "--json")
    findings = json.loads(done.stdout)["findings"]
    [finding] = [each for each in findings if each["check"] == "kafka.connection"]
    assert (finding["level"], "has expired" in finding["detail"]) == ("fault", True)
