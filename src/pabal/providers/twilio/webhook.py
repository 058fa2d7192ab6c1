"""Twilio's status callbacks: the address we give out, and what comes back to it. No I/O."""

import hmac
import re
from base64 import b64encode
from urllib.parse import parse_qsl

from pabal.domain.receipts import Receipt, Ticket
from pabal.providers.twilio import answers
from pabal.providers.vendor import BadCredentials, NotAuthentic, Unreadable, Webhook

MAX_CALLBACK_BYTES = 64 * 1024
"""Kept small, because a form must be parsed before its signature can be checked."""

_MAX_FIELDS = 200
_TICKET_KEY = "ticket="
_URL = re.compile(r"(https?)://([A-Za-z0-9.-]+)(:[0-9]+)?((?:/[!-~]*)?)")
_is_code = re.compile("[0-9]{1,6}").fullmatch


class StatusCallbacks:
    """Builds the callback URL for each message, and verifies and parses Twilio's calls to it."""

    def __init__(self, receipt_url: str, auth_token: str) -> None:
        parts = _URL.fullmatch(receipt_url)
        if parts is None or "?" in receipt_url or "#" in receipt_url:
            raise BadCredentials(
                "public_url: Twilio needs a plain http or https address in ASCII,"
                " with no underscore in its host name"
            )
        scheme, host, port, path = parts.groups()
        port = port or (":443" if scheme == "https" else ":80")
        self.prefix = f"{receipt_url}?{_TICKET_KEY}"
        """Followed by a ticket, it is one message's `StatusCallback`."""
        # Twilio signs the URL sometimes with the port and sometimes without.
        self._signed_urls = (f"{scheme}://{host}{path}", f"{scheme}://{host}{port}{path}")
        self._key = auth_token.encode()

    def read(self, webhook: Webhook) -> list[Receipt]:
        """Return a callback's receipt, if final. Raises `NotAuthentic` or `Unreadable`."""
        form = dict(self._authentic_fields(webhook))
        if "MessageStatus" not in form:
            raise Unreadable("the callback has no MessageStatus")
        ticket = Ticket.parse(webhook.query.removeprefix(_TICKET_KEY))
        if ticket is None:
            return []
        sid, code = form.get("MessageSid") or None, form.get("ErrorCode", "")
        found = answers.receipt(
            ticket, sid, form["MessageStatus"], int(code) if _is_code(code) else None
        )
        return [found] if found else []

    def _authentic_fields(self, webhook: Webhook) -> list[tuple[str, str]]:
        if len(webhook.body) > MAX_CALLBACK_BYTES:
            raise NotAuthentic
        try:
            claimed = webhook.headers.get("x-twilio-signature", "").encode()
            fields = parse_qsl(
                webhook.body.decode(), keep_blank_values=True, max_num_fields=_MAX_FIELDS
            )
            query = f"?{webhook.query}" if webhook.query else ""
            rest = query + "".join(name + value for name, value in sorted(set(fields)))
            is_authentic = any(
                hmac.compare_digest(claimed, self._sign(url + rest)) for url in self._signed_urls
            )
        except ValueError:
            raise NotAuthentic from None
        if not is_authentic:
            raise NotAuthentic
        return fields

    def _sign(self, text: str) -> bytes:
        return b64encode(hmac.digest(self._key, text.encode(), "sha1"))
