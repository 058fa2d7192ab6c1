"""Reaches every server of a sharded Redis through scripts, each of which runs where its key is."""

from hashlib import sha256


def spread_keys(prefix: str, count: int) -> list[str]:
    """Return keys that fall on servers as if at random.

    Numbered ones would not: twemproxy's default hash groups keys that differ only at the end.
    """
    return [f"{prefix}:{sha256(bytes(number)).hexdigest()[:16]}" for number in range(count)]
