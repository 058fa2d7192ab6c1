"""Merges a request's headers with those that every request to an origin has. No I/O."""

from pabal.providers.http.exchange import Fields, Request

_DEFAULTS = {b"user-agent": b"pabal", b"accept": b"*/*"}
_POST_DEFAULTS = _DEFAULTS | {b"content-type": b"application/x-www-form-urlencoded"}
_OURS = {b"connection", b"content-length", b"host", b"transfer-encoding"}
"""The connection writes these itself."""


class CommonHeaders:
    """Header lines, parsed once. A line replaces the default of its name; `name:` removes it."""

    def __init__(self, lines: list[bytes]) -> None:
        self._lines = lines
        self._for_post = _parse(lines, _POST_DEFAULTS)

    def fields_for(self, request: Request) -> Fields:
        if request.headers is None and request.body is not None:
            return self._for_post + request.fields
        defaults = _DEFAULTS if request.body is None else _POST_DEFAULTS
        return _parse(self._lines + (request.headers or []), defaults) + request.fields


def _parse(lines: list[bytes], defaults: dict[bytes, bytes]) -> Fields:
    given = [(n.lower(), v.strip()) for n, _, v in (line.partition(b":") for line in lines)]
    names = {name for name, _ in given}
    kept = [field for field in defaults.items() if field[0] not in names]
    return (*kept, *[field for field in given if field[1] and field[0] not in _OURS])
