"""How much JSON from outside may hold. Decoded, `[[]],` takes forty times its size in memory."""

MAX_VALUES = 250_000

_QUOTES_A_VALUE = 4
"""Its name's and its own."""


def is_crowded(document: bytes) -> bool:
    """Whether it has over `MAX_VALUES` values. An empty list or object counts twice."""
    if len(document) <= MAX_VALUES or _values_in(document) <= MAX_VALUES:
        return False
    unescaped = document.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') > _QUOTES_A_VALUE * MAX_VALUES:
        return True
    return sum(map(_values_in, unescaped.split(b'"')[::2])) > MAX_VALUES


def _values_in(text: bytes) -> int:
    """One of these comes before every value but the outermost."""
    return len(text) - len(text.translate(None, b",[{"))
