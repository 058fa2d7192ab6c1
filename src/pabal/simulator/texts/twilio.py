"""Simulates Twilio's Messages API."""

import base64
import hmac
import itertools
import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import format_datetime
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, urlencode

from pabal.simulator.messages import HttpRequest, HttpResponse
from pabal.simulator.numbers import can_receive_texts, is_korean
from pabal.simulator.record import Content
from pabal.simulator.texts.poster import loopback_target
from pabal.simulator.texts.text_store import Text, TextStore, newest_first
from pabal.simulator.texts.vendor import (
    ResultCodes,
    SendBatch,
    TextVendorRules,
    WebhookCall,
    as_number,
    json_response,
)

ACCOUNT_SID = "AC" + "0" * 31 + "1"
AUTH_TOKEN = "simulator-auth-token"
SENDER = "+15005550006"
SETTINGS = {
    "type": "twilio",
    "account_sid": ACCOUNT_SID,
    "auth_token": AUTH_TOKEN,
    "sender": SENDER,
}
MAX_BODY = 1600
MAX_VALIDITY = 36_000

_MESSAGES = f"/2010-04-01/Accounts/{ACCOUNT_SID}/Messages"
_ROUTE = re.compile(r"/2010-04-01/Accounts/(\w+)/Messages(?:/(\w+))?\.json")
_BASIC = base64.b64encode(f"{ACCOUNT_SID}:{AUTH_TOKEN}".encode()).decode()
_FORM_TYPE = "application/x-www-form-urlencoded"
_CODES = ResultCodes(delivered="0", network_fault="30008", no_subscriber="30005")
_NEVER_SENT = ("30001", "30002", "21610")
_GSM = re.compile(r"[\n\r -_a-~£¥èéùìòÇØøÅåΔΦΓΛΩΠΨΣΘΞÆæßÉ¤¡ÄÖÑÜ§¿äöñüà€]*")
_USUAL_CODES = {400: "21211", 401: "20003", 404: "20404", 429: "20429", 503: "20503"}
_EXPLANATIONS = {
    "20003": "Authenticate",
    "20404": "The requested resource was not found",
    "20429": "Too Many Requests",
    "21211": "Invalid 'To' Phone Number",
    "21602": "Message body is required",
    "21603": "A 'From' phone number is required",
    "21604": "A 'To' phone number is required",
    "21606": "The 'From' phone number is not one of this account's",
    "21609": "Invalid StatusCallback: the simulator posts only to http:// on loopback",
    "21614": "The 'To' number is not a mobile number",
    "21617": "The message body exceeds the 1600 character limit",
}


class TwilioRules(TextVendorRules):
    name = "twilio"
    throttle_reason = "20429"

    def __init__(self, keep: int) -> None:
        super().__init__()
        self._store = TextStore(keep)
        self._numbers = itertools.count(1)

    def read(self, request: HttpRequest, now: float) -> SendBatch | HttpResponse:
        path, _, query = request.path.partition("?")
        route = _ROUTE.fullmatch(path)
        if route is None:
            return _error(404, None)
        account, sid = route.groups()
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        known = (scheme.lower(), secret, account) == ("basic", _BASIC, ACCOUNT_SID)
        refusal = None if known and not self.revoked else _error(401, None)
        if request.method == "POST" and sid is None:
            return self._read_send(request, refusal, now)
        if request.method != "GET":
            return refusal or _error(405, "20004")
        return refusal or (self._fetch(sid) if sid else self._list(dict(parse_qsl(query))))

    def refuse(
        self, request: HttpRequest, status: int, reason: str | None, now: float
    ) -> HttpResponse:
        return _error(status, reason)

    def codes(self, text: Text) -> ResultCodes:
        return _CODES

    def posts(self, texts: list[Text], *, backwards: bool) -> list[list[WebhookCall]]:
        series = []
        for text in texts:
            if text.vendor_fields.get("StatusCallback"):
                last = _status(text)
                statuses = [last] if last in ("sent", "failed") else ["sent", last]
                posts = [_callback(text, status) for status in statuses]
                series.append(posts[::-1] if backwards else posts)
        return series

    def _read_send(
        self, request: HttpRequest, refusal: HttpResponse | None, now: float
    ) -> SendBatch:
        body = request.body.decode(errors="replace")
        is_form = _FORM_TYPE in request.headers.get("content-type", "")
        form = dict(parse_qsl(body)) if is_form else {}
        if "To" not in form:
            return SendBatch([], refusal or _error(400, "21604"))
        sid = f"SM{int(now):016x}{next(self._numbers):016x}"
        content = Content("SMS", form.get("Body", ""), sender=form.get("From"), id=sid)
        text = Text(form["To"], content, body, now, _check(form), form, (sid, form["To"]))
        options: dict[str, str] = {
            name: form[name] for name in ("StatusCallback", "ValidityPeriod") if name in form
        }
        return SendBatch([text], refusal or partial(self._accept, text), options)

    def _accept(self, text: Text) -> HttpResponse:
        if text.refusal is not None:
            return _error(400, text.refusal)
        self._store.add(text)
        return json_response(201, _resource(text) | {"status": "queued"})

    def _fetch(self, sid: str) -> HttpResponse:
        found = self._store.find(sid)
        return json_response(200, _resource(found[0])) if found else _error(404, None)

    def _list(self, query: dict[str, str]) -> HttpResponse:
        try:
            since, before = _span(query)
            size, page = int(query.get("PageSize", 50)), int(query.get("Page", 0))
        except ValueError:
            return _error(400, "20001")
        if not 1 <= size <= 1000:
            return _error(400, "20007")
        texts = self._store.find(query["To"]) if "To" in query else self._store.texts
        if query.get("From", SENDER) != SENDER:
            texts = []
        newest = newest_first(texts, since, before, query.get("PageToken"))
        found = list(itertools.islice(newest, size + 1))
        following = None
        if len(found) > size:
            onward = query | {"Page": str(page + 1), "PageToken": str(found.pop().content.id)}
            following = f"{_MESSAGES}.json?{urlencode(onward)}"
        listing = {
            "messages": [_resource(text) for text in found],
            "page": page,
            "page_size": size,
            "uri": f"{_MESSAGES}.json?{urlencode(query)}",
            "next_page_uri": following,
        }
        return json_response(200, listing)


def _check(form: Mapping[str, str]) -> str | None:
    if "From" not in form:
        return "21701" if "MessagingServiceSid" in form else "21603"
    if "Body" not in form:
        return "21602"
    if not can_receive_texts(form["To"]):
        landline = is_korean(form["To"]) and re.fullmatch(r"\+82[2-7][0-9]{7,9}", form["To"])
        return "21614" if landline else "21211"
    if form["From"] != SENDER:
        return "21606"
    if _units(form["Body"]) > MAX_BODY:
        return "21617"
    validity = form.get("ValidityPeriod", "1")
    if not re.fullmatch(r"[0-9]{1,5}", validity) or not 1 <= int(validity) <= MAX_VALIDITY:
        return "21626"
    if "StatusCallback" in form:
        try:
            loopback_target(form["StatusCallback"])
        except ValueError:
            return "21609"
    return None


def _span(query: Mapping[str, str]) -> tuple[float, float]:
    """Return a query's `DateSent` range as Unix times, covering each day or second named."""
    since, before = 0.0, math.inf
    for name in query.keys() & {"DateSent", "DateSent>", "DateSent<"}:
        moment = datetime.fromisoformat(query[name])
        start = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if name != "DateSent<":
            since = max(since, start)
        if name != "DateSent>":
            before = min(before, start + (1 if "T" in query[name] else 86_400))
    return since, before


def _error(status: int, code: str | None) -> HttpResponse:
    code = code or _USUAL_CODES.get(status, "20500")
    error = {
        "code": as_number(code),
        "message": _EXPLANATIONS.get(code, "The request could not be completed"),
        "more_info": f"https://www.twilio.com/docs/errors/{code}",
        "status": status,
    }
    return json_response(status, error, code)


def _date(at: float) -> str:
    return format_datetime(datetime.fromtimestamp(at, UTC))


def _units(body: str) -> int:
    return len(body.encode("utf-16-le")) // 2


def _segments(body: str) -> int:
    if _GSM.fullmatch(body):
        size, alone, joined = len(body) + sum(map(body.count, "^{}\\[~]|€")), 160, 153
    else:
        size, alone, joined = _units(body), 70, 67
    return 1 if size <= alone else math.ceil(size / joined)


def _status(text: Text) -> str:
    content = text.content
    if content.delivered is None:
        return "sent" if text.updated_at else "queued"
    if content.delivered:
        return "delivered"
    return "failed" if content.result in _NEVER_SENT else "undelivered"


def _resource(text: Text) -> dict[str, Any]:
    content = text.content
    error = content.result if content.delivered is False else None
    return {
        "sid": content.id,
        "account_sid": ACCOUNT_SID,
        "api_version": "2010-04-01",
        "to": text.token,
        "from": content.sender,
        "body": content.text,
        "direction": "outbound-api",
        "status": _status(text),
        "error_code": error and as_number(error),
        "error_message": error and "The message was not delivered",
        "num_segments": str(_segments(content.text)),
        "num_media": "0",
        "price": None,
        "price_unit": "USD",
        "messaging_service_sid": None,
        "date_created": _date(text.created_at),
        "date_updated": _date(text.updated_at or text.created_at),
        "date_sent": _date(text.created_at) if text.updated_at else None,
        "uri": f"{_MESSAGES}/{content.id}.json",
    }


def _callback(text: Text, status: str) -> WebhookCall:
    form = {
        "MessageSid": text.content.id,
        "SmsSid": text.content.id,
        "MessageStatus": status,
        "SmsStatus": status,
        "AccountSid": ACCOUNT_SID,
        "To": text.token,
        "From": SENDER,
        "ApiVersion": "2010-04-01",
    }
    if status in ("failed", "undelivered"):
        form["ErrorCode"] = text.content.result
    url = text.vendor_fields["StatusCallback"].partition("#")[0]
    signed = url + "".join(f"{name}{form[name]}" for name in sorted(form))
    signature = base64.b64encode(hmac.digest(AUTH_TOKEN.encode(), signed.encode(), "sha1"))
    headers = {"Content-Type": _FORM_TYPE, "X-Twilio-Signature": signature.decode()}
    return WebhookCall(url, headers, urlencode(form).encode())
