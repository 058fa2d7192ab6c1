"""HMAC authentication of requests to Solapi."""

import hmac
from secrets import token_hex
from time import gmtime, strftime, time

from pabal.providers.solapi.settings import SolapiSettings


def iso_time(moment: float) -> str:
    return strftime("%Y-%m-%dT%H:%M:%SZ", gmtime(moment))


def signed_headers(settings: SolapiSettings) -> list[bytes]:
    """Return the Authorization header for one request. Solapi refuses a reused signature."""
    date, salt = iso_time(time()), token_hex(16)
    signature = hmac.digest(settings.api_secret.encode(), (date + salt).encode(), "sha256").hex()
    credential = f"apiKey={settings.api_key}, date={date}, salt={salt}, signature={signature}"
    return [f"authorization: HMAC-SHA256 {credential}".encode()]
