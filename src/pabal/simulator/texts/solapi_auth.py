"""Solapi's HMAC authentication."""

import hmac
from collections import OrderedDict
from datetime import datetime

from pabal.simulator.texts.korean import KST

API_KEY = "NCSSIMULATOR0001"
API_SECRET = "SIMULATORSECRET00000000000000001"
WINDOW = 15 * 60

_DIGESTS = {"HMAC-SHA256": "sha256", "HMAC-MD5": "md5"}


class Authenticator:
    def __init__(self) -> None:
        self._used: OrderedDict[str, float] = OrderedDict()
        """When each salt of the last 15 minutes came."""

    def refusal(self, header: str, now: float) -> str | None:
        """Return the error code for an Authorization header, or None. A salt works only once."""
        method, _, rest = header.partition(" ")
        pairs = (part.strip().partition("=") for part in rest.split(","))
        fields = {name.lower(): value for name, _, value in pairs}
        if method not in _DIGESTS or fields.get("apikey") != API_KEY:
            return "InvalidAPIKey"
        date, salt = fields.get("date", ""), fields.get("salt", "")
        signature = hmac.digest(API_SECRET.encode(), (date + salt).encode(), _DIGESTS[method])
        if fields.get("signature") != signature.hex() or not 12 <= len(salt.encode()) <= 64:
            return "SignatureDoesNotMatch"
        try:
            if abs(read_time(date) - now) > WINDOW:
                return "RequestTimeTooSkewed"
        except ValueError:
            return "RequestTimeTooSkewed"
        return None if self._use(salt, now) else "DuplicatedSignature"

    def _use(self, salt: str, now: float) -> bool:
        used = self._used
        while used and next(iter(used.values())) < now - WINDOW:
            used.popitem(last=False)
        if salt in used:
            return False
        used[salt] = now
        return True


def read_time(text: str) -> float:
    """Parse an ISO 8601 time, as Korean time if it has no offset. Raises `ValueError`."""
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or KST).timestamp()
