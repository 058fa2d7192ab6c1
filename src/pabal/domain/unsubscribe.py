"""The token in an email's unsubscribe link. Without the key it can be neither made nor read."""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

PATH = "/unsubscribe/"


def token_for(subject: int, key: bytes) -> str:
    """It never expires, since people unsubscribe from old mail."""
    return AESSIV(key).encrypt(subject.to_bytes(8, signed=True), None).hex()


def subject_in(token: str, key: bytes) -> int | None:
    try:
        return int.from_bytes(AESSIV(key).decrypt(bytes.fromhex(token), None), signed=True)
    except (InvalidTag, ValueError):
        return None
