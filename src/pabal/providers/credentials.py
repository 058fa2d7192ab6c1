"""Reads credential files, and says what is wrong with a bad one. Raises `BadCredentials`."""

import ssl
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from pabal.providers.http.trust import load_ca_file
from pabal.providers.vendor import BadCredentials


def read_text(setting: str, path: Path, expected: str) -> str:
    """Return a UTF-8 or UTF-16 file's text. `expected` describes the right file, for errors."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        # A key is easily pasted where its path belongs.
        shown = "the file" if "PRIVATE KEY" in str(path) else path
        raise BadCredentials(f"{setting}: cannot read {shown}: {error.strerror}") from None
    try:
        return raw.decode("utf-16" if raw.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError:
        raise BadCredentials(
            f"{setting}: {path} is a binary file, such as a .p12 or .cer; use {expected}"
        ) from None


def private_key(setting: str, pem: str) -> PrivateKeyTypes:
    """Parse an unencrypted PEM private key. `setting` names its source in errors."""
    # Secret stores and shells often leave line breaks escaped.
    pem = pem.replace("\\n", "\n")
    try:
        return load_pem_private_key(pem.encode(), password=None)
    except TypeError:
        raise BadCredentials(f"{setting}: the private key is locked with a password") from None
    except (ValueError, UnsupportedAlgorithm):
        found = "a certificate" if "BEGIN CERTIFICATE" in pem else "something else, or is damaged"
        raise BadCredentials(f"{setting}: expected a PEM private key; this is {found}") from None


def check_ca_file(path: Path | None) -> None:
    """Refuse a `ca_file` that is unreadable or holds no PEM certificate."""
    if path is None:
        return
    try:
        load_ca_file(path)
    except ssl.SSLError:
        raise BadCredentials(f"ca_file: {path} holds no PEM certificate") from None
    except OSError as error:
        raise BadCredentials(f"ca_file: cannot read {path}: {error.strerror}") from None
