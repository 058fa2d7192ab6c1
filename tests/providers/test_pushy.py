"""The APNs adapter against a server that we did not write."""

import asyncio
import subprocess
from pathlib import Path

import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from pabal.domain.messages import Content
from pabal.domain.outcomes import Outcome, Verdict
from tests.providers.deliveries import LONG, delivery, provider_from
from tests.providers.keys import pem
from tests.support.java import classpath

PUSHY = Path(__file__).parent / "pushy"
IDENTITY = {"team_id": "TEAM123456", "key_id": "KEY1234567", "bundle_id": "com.example.app"}
LIVE, DEAD, STRANGER = "a" * 64, "b" * 64, "c" * 64
DEAD_SINCE = 1_700_000_000


def write_keys(folder):
    authority, key = trustme.CA(), ec.generate_private_key(ec.SECP256R1())
    # RSA, since the server's ECDSA is changed to suit JWTs and no longer suits TLS.
    server = authority.issue_cert("127.0.0.1", key_type=trustme.KeyType.RSA)
    server_key = serialization.load_pem_private_key(server.private_key_pem.bytes(), None)
    public_key = key.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    (folder / "ca.pem").write_bytes(authority.cert_pem.bytes())
    (folder / "server.pem").write_bytes(server.cert_chain_pems[0].bytes())
    (folder / "server.key").write_text(pem(server_key))
    (folder / "AuthKey.p8").write_text(pem(key))
    (folder / "public.pem").write_bytes(public_key)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pushy")
    write_keys(folder)
    java = ["java", "-Xmx128m", "-XX:TieredStopAtLevel=1", "-cp", classpath(PUSHY / "pom.xml")]
    arguments = [folder, *IDENTITY.values(), LIVE, DEAD, str(DEAD_SINCE)]
    command = [*java, PUSHY / "MockApns.java", *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield IDENTITY | {
            "type": "apns",
            "url": f"https://127.0.0.1:{int(server.stdout.readline())}",
            "key_file": str(folder / "AuthKey.p8"),
            "ca_file": str(folder / "ca.pem"),
        }


@pytest.fixture
async def apns(table):
    provider = provider_from(table)
    yield provider
    await provider.close()


@pytest.mark.parametrize("lane", ["realtime", "bulk"])
@pytest.mark.parametrize(
    "content",
    [
        Content(title="주문", body="배달이 시작됐어요", data={"order": "1"}),
        Content(data={"sync": "1"}),
        Content(body="x", collapse_key="k" * 64),
        Content(body="x" * (4096 - len('{"aps":{"alert":{"body":""}}}'))),
        Content(apns={"headers": {"apns-expiration": "0"}, "payload": {"aps": {"badge": 1}}}),
    ],
)
async def test_it_accepts_our_pushes(apns, content, lane):
    outcome = await apns.send(delivery(content, lane=lane, address=LIVE), LONG)
    assert outcome.verdict is Verdict.SENT


async def test_a_burst_keeps_within_its_stream_limit(apns):
    sends = [apns.send(delivery(address=LIVE), LONG) for _ in range(500)]
    assert {outcome.verdict for outcome in await asyncio.gather(*sends)} == {Verdict.SENT}


async def test_we_read_its_refusals_of_a_token(apns):
    dead = await apns.send(delivery(address=DEAD), LONG)
    stranger = await apns.send(delivery(address=STRANGER), LONG)
    assert dead == Outcome(Verdict.DEAD, "Unregistered", dead_at=DEAD_SINCE)
    assert stranger == Outcome(Verdict.DEAD, "DeviceTokenNotForTopic", doubtful=True)


async def test_it_refuses_a_signature_by_another_key(table, tmp_path):
    other = tmp_path / "other.p8"
    other.write_text(pem(ec.generate_private_key(ec.SECP256R1())))
    apns = provider_from(table | {"key_file": str(other)})
    outcome = await apns.send(delivery(address=LIVE), LONG)
    await apns.close()
    assert outcome == Outcome(Verdict.ACCOUNT, "InvalidProviderToken")
