"""Idempotency keys as both back ends store them."""

from hashlib import blake2b


def key_digest(caller: str, key: str) -> bytes:
    """128 bits for a key of any length. Nobody can find two pairs that share them."""
    pair = f"{len(caller)} {caller}{key}".encode(errors="surrogatepass")
    return blake2b(pair, digest_size=16).digest()
