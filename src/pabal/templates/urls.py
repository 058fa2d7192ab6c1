"""Fills in and validates the URLs of images, links and buttons."""

import re
from collections.abc import Mapping
from functools import partial
from urllib.parse import quote

from pabal.domain.messages import InvalidField
from pabal.templates.placeholders import filled

LONGEST_URL = 2000

_LEADING_VARIABLE = re.compile(r"(?:#\{[^{}]+\})?")
_NOT_IN_A_URL = re.compile(r"[^\w!#$%&'()*+,/:;=?@\[\]~.-]+", re.ASCII)
_HOST = r"://[^/?#]"
_HTTPS = re.compile(rf"https{_HOST}", re.IGNORECASE), "an https:// URL"
_WEB = re.compile(rf"https?{_HOST}", re.IGNORECASE), "an http:// or https:// URL"
_ANY = (
    re.compile(r"(?!(?:javascript|vbscript|data|file|blob):)[a-z][a-z\d+.-]*:.|/", re.IGNORECASE),
    "a web address, an app's own link such as shop://orders/1, or a path",
)
_FORMS = {"image": _HTTPS, "link": _ANY, "web_button": _WEB}
_percent_encoded = partial(quote, safe="")


def filled_url(url: str, values: Mapping[str, object]) -> str:
    """Fill in a URL's `#{name}` variables, percent-encoded so that none can change its shape.

    A variable that opens the URL is taken as it is, since it holds the scheme and the host.
    """
    leading = _LEADING_VARIABLE.match(url)
    end = leading.end() if leading else 0
    return filled(url[:end], values) + filled(url[end:], values, _percent_encoded)


def valid_url(field: str, url: str, form: str) -> str | None:
    """Return a URL with spaces and the like percent-encoded, or None if it is blank.

    `form` is `image`, `link` or `web_button`. Raises `InvalidField`.
    """
    if not (url := url.strip()):
        return None
    url = _NOT_IN_A_URL.sub(lambda found: _percent_encoded(found[0]), url[: LONGEST_URL + 1])
    if len(url) > LONGEST_URL:
        raise InvalidField(field, f"is over {LONGEST_URL:,} characters", "payload_too_large")
    pattern, description = _FORMS[form]
    if not pattern.match(url):
        raise InvalidField(field, f"must be {description}")
    return url
