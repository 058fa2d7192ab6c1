"""The token in an email's unsubscribe link. Without the key it can be neither made nor read.

It is the digest of the recipient's consent record, then who the email was for, both encrypted.
Links made by 0.1.1 have the digest alone.
"""

from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from msgspec import msgpack

from pabal.consent.rules import ConsentSubject

PATH = "/unsubscribe/"

_DIGEST_BYTES = 8
_MOST_READER_BYTES = 360
"""The link must fit on a header line of 998 characters."""


class EmailReader(NamedTuple):
    """Who an email was for."""

    app: str
    user: str | None
    """If the message was addressed to a user."""
    address: str

    @property
    def subject(self) -> ConsentSubject:
        if self.user is None:
            return ConsentSubject.of_address(self.app, self.address)
        return ConsentSubject(self.app, "email", "user", self.user)


class UnsubscribeLink(NamedTuple):
    subject: int
    reader: EmailReader | None = None


def token_for(link: UnsubscribeLink, key: bytes) -> str:
    """Returns a token that never expires, since people unsubscribe from old mail."""
    plain, reader = link.subject.to_bytes(_DIGEST_BYTES, signed=True), msgpack.encode(link.reader)
    if link.reader and len(reader) <= _MOST_READER_BYTES:
        plain += reader
    return AESSIV(key).encrypt(plain, None).hex()


def link_in(token: str, key: bytes) -> UnsubscribeLink | None:
    """Returns None unless the token was made with this key."""
    try:
        plain = AESSIV(key).decrypt(bytes.fromhex(token), None)
    except (InvalidTag, ValueError):
        return None
    subject, reader = int.from_bytes(plain[:_DIGEST_BYTES], signed=True), plain[_DIGEST_BYTES:]
    return UnsubscribeLink(subject, msgpack.decode(reader, type=EmailReader) if reader else None)
