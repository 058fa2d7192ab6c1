"""Damages an input, either as bytes or as the document that it encodes.

Most of a parser's checks lie behind a decoder written in C, which gives a fuzzer no coverage to
follow. Changing one value of a well-formed document reaches them.
"""

from msgspec import MsgspecError

_EDGES = [
    *(None, True, False, [], {}, [[]], b"", b"\xff" * 300, "", "\0", "한", "x" * 300),
    *(0, 1, -1, 2, 255, 256, 5000, 10**6, 10**9, 2**31, 2**53 + 1, 2**63 - 1, -(2**63)),
    *(0.5, 1e11, 1e308, float("inf"), float("nan")),
]


def mutated(data, rng, codec=None):
    """Return `data` with one change. `codec` is msgspec's `json` or `msgpack`, if it is either."""
    if codec and rng.random() < 0.8:
        try:
            return codec.encode(_changed(codec.decode(data), rng))
        except (MsgspecError, ValueError, TypeError, OverflowError, RecursionError):
            pass  # It is no longer a document.
    return _spliced(data, rng)


def _spliced(data, rng):
    start, other = rng.randint(0, len(data)), rng.randint(0, len(data))
    size = rng.choice([0, 1, 1, 1, 2, 8])
    noise = rng.choice([rng.randbytes(size), data[other : other + size], b""])
    return data[:start] + noise + data[start + rng.choice([size, size, 0]) :]


def _changed(value, rng):
    if rng.random() < (0.1 if isinstance(value, list | dict) else 0.4):
        return rng.choice(_EDGES)
    match value:
        case dict() if value:
            key, other = rng.choices(list(value), k=2)
            rest = {name: each for name, each in value.items() if name != key}
            inner = value | {key: _changed(value[key], rng)}
            return rng.choice([*[inner] * 6, rest, value | {key: value[other]}])
        case list() if value:
            place = rng.randrange(len(value))
            inner = [_changed(value[place], rng)]
            middle = rng.choice([*[inner] * 6, [], [value[place]] * rng.choice([2, 50])])
            return value[:place] + middle + value[place + 1 :]
        case bytes():
            return _spliced(value, rng)
        case str():
            return _spliced(value.encode(), rng).decode(errors="replace")
        case int() | float():
            return value + rng.choice([-1, 1, value])
    return rng.choice(_EDGES)
