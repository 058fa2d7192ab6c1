"""Idempotency keys as both back ends store them."""

from hashlib import blake2b


def key_digest(caller: str, key: str) -> bytes:
    """Return a collision-resistant 128-bit digest of a caller and its idempotency key."""
    pair = f"{len(caller)} {caller}{key}".encode(errors="surrogatepass")
    return blake2b(pair, digest_size=16).digest()
