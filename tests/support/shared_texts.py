"""Tells apart the messages that share one text, and so one `n`, by where each was to go."""

from dataclasses import replace

from tests.support.guarantees import _require

_SEPARATOR = "/"


def n_within(text, place):
    """The `n` of one message among those whose text has the `n` `text`."""
    return f"{text}{_SEPARATOR}{place}"


def told_apart(submitted, arrivals):
    """The arrivals, each of a shared text with the `n` of its own message."""
    own = _own_n(submitted)
    return [replace(a, n=n) if (n := own.get((a.n, a.token))) else a for a in arrivals]


def check_shared_texts(submitted, arrivals):
    """No text of several messages went to anyone else. Follows `told_apart`."""
    texts = {text for text, _ in _own_n(submitted)}
    strays = [f"n={a.n} reached {a.token} at {a.at:.3f}" for a in arrivals if a.n in texts]
    _require("right recipient of a shared text", strays)


def _own_n(submitted):
    shared = [message for message in submitted if _SEPARATOR in message.n]
    return {(m.n.partition(_SEPARATOR)[0], token): m.n for m in shared for token in m.tokens}
