"""The simulators' certificate authority and the keys that they expect senders to hold."""

import json
import ssl
from collections.abc import Sequence
from pathlib import Path

import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

HOST = "127.0.0.1"
PROJECT_ID = "pabal-simulator"
PROJECT_NUMBER = "123456789012"
CLIENT_EMAIL = f"sender@{PROJECT_ID}.iam.gserviceaccount.com"
PRIVATE_KEY_ID = "51b01a7051b01a7051b01a7051b01a7051b01a70"
KEY_ID = "SIMKEY0001"
TEAM_ID = "SIMTEAM001"
BUNDLE_ID = "com.example.app"


class ForeignFileError(ValueError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} was not written by the simulator: give it a folder of its own")


class Credentials:
    """The simulators' keys, read from a folder or created there. The constructor blocks."""

    def __init__(self, folder: Path) -> None:
        folder = folder.resolve()
        folder.mkdir(parents=True, exist_ok=True)
        self.ca_file = folder / "ca.pem"
        self.service_account_file = folder / "service-account.json"
        self.apns_key_file = folder / "AuthKey.p8"
        self.vapid_key_file = folder / "vapid.pem"
        self._authority = _authority(self.ca_file, folder / "ca-key.pem")
        self.service_account_key = _service_account_key(self.service_account_file)
        self.apns_key = _p256_key(self.apns_key_file)
        self.vapid_key = _p256_key(self.vapid_key_file)

    def write_service_account(self, token_uri: str) -> None:
        """Write FCM's service account file. Done at each start, since it names the port."""
        account = {
            "type": "service_account",
            "project_id": PROJECT_ID,
            "private_key_id": PRIVATE_KEY_ID,
            "private_key": _pem(self.service_account_key),
            "client_email": CLIENT_EMAIL,
            "client_id": "100000000000000000001",
            "token_uri": token_uri,
        }
        _write_secret(self.service_account_file, json.dumps(account, indent=2))

    def server_context(self, protocols: Sequence[str]) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._authority.issue_cert(HOST, "localhost").configure_cert(context)
        context.set_alpn_protocols(protocols)
        return context


def _authority(certificate: Path, key: Path) -> trustme.CA:
    if certificate.exists() and key.exists():
        return trustme.CA.from_pem(certificate.read_bytes(), key.read_bytes())
    if certificate.exists():
        raise ForeignFileError(certificate)
    authority = trustme.CA(organization_name="Pabal simulator")
    _write_secret(key, authority.private_key_pem.bytes().decode())
    authority.cert_pem.write_to_path(str(certificate))
    return authority


def _service_account_key(path: Path) -> rsa.RSAPrivateKey:
    if not path.exists():
        return rsa.generate_private_key(public_exponent=65537, key_size=2048)
    try:
        account = json.loads(path.read_text())
        ours = account["client_email"] == CLIENT_EMAIL
        # The check of a key that this module made itself would be most of a simulator's start.
        key = serialization.load_pem_private_key(
            account["private_key"].encode(), None, unsafe_skip_rsa_key_validation=ours
        )
    except (ValueError, LookupError, TypeError) as error:
        raise ForeignFileError(path) from error
    # The file is about to be rewritten, which must never befall a real account's.
    if not ours or not isinstance(key, rsa.RSAPrivateKey):
        raise ForeignFileError(path)
    return key


def _p256_key(path: Path) -> ec.EllipticCurvePrivateKey:
    if not path.exists():
        _write_secret(path, _pem(ec.generate_private_key(ec.SECP256R1())))
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except (ValueError, TypeError) as error:
        raise ForeignFileError(path) from error
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ForeignFileError(path)
    return key


def _pem(key: rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey) -> str:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()


def _write_secret(path: Path, text: str) -> None:
    """Write an owner-only file atomically, so that nobody finds half of it."""
    draft = path.with_name(f"{path.name}.draft")
    draft.touch(mode=0o600)
    draft.write_text(text)
    draft.replace(path)
