"""Simulates Solapi's API for SMS, LMS and AlimTalk."""

import hashlib
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl

import msgspec
from msgspec import Meta, Struct, field, json
from msgspec.structs import replace

from pabal.simulator import faults
from pabal.simulator.messages import HttpRequest, HttpResponse
from pabal.simulator.numbers import carrier_of, is_korean
from pabal.simulator.texts import korean
from pabal.simulator.texts.call_window import CallWindow
from pabal.simulator.texts.solapi_auth import API_KEY, API_SECRET, Authenticator, read_time
from pabal.simulator.texts.solapi_messages import PF_ID, SendRequest, SolapiMessage, check_message
from pabal.simulator.texts.text_store import Text, TextStore, newest_first
from pabal.simulator.texts.vendor import (
    UNREADABLE,
    ResultCodes,
    SendBatch,
    TextVendorRules,
    WebhookCall,
    in_hundreds,
    json_response,
)

WEBHOOK_SECRET = "solapi-webhook-secret"
SETTINGS = {
    "type": "solapi",
    "api_key": API_KEY,
    "api_secret": API_SECRET,
    "sender": korean.SENDER,
    "opt_out_number": "080-765-4321",
    "pf_id": PF_ID,
    "webhook_secret": WEBHOOK_SECRET,
}

_ACCOUNT_ID = "20000000000001"
_CALLS_OF_A_WEBHOOK = 5
_SECONDS_OF_A_LIMIT = 5
_CODES = ResultCodes(delivered="4000", network_fault="3058", no_subscriber="3032")
_ALIMTALK_CODES = ResultCodes(delivered="4000", network_fault="3024", no_subscriber="3104")
_NETWORKS = {"skt": ("45005", "SKT"), "kt": ("45008", "KT"), "lgu": ("45006", "LGU+")}
_STATUS_MESSAGES = {"2000": "정상 접수", "3000": "이통사로 접수 완료", "4000": "수신 완료"}
_USUAL_ERRORS = {
    400: "ValidationError",
    402: "NotEnoughBalance",
    403: "InvalidAPIKey",
    404: "ResourceNotFound",
    429: "TooManyRequests",
}
_WEBHOOK_HEADERS = {
    "Content-Type": "application/json",
    "X-Solapi-Event-Name": "SINGLE-REPORT",
    "X-Solapi-Secret": hashlib.sha1(WEBHOOK_SECRET.encode()).hexdigest(),
}


class _Search(Struct, rename="camel", forbid_unknown_fields=True):
    message_id: str | None = None
    message_ids: str | None = None
    group_id: str | None = None
    to: str | None = None
    sender: str | None = field(default=None, name="from")
    type: str | None = None
    status_code: str | None = None
    date_type: Literal["CREATED", "UPDATED"] = "CREATED"
    start_date: str | None = None
    end_date: str | None = None
    start_key: str | None = None
    limit: Annotated[int, Meta(ge=1, le=500)] = 20


class _OptOutSearch(Struct, rename="camel", forbid_unknown_fields=True):
    type: Literal["DENIAL"] = "DENIAL"
    sender_number: str = korean.SENDER
    since: str | None = field(default=None, name="dateCreated[gte]")
    until: str | None = field(default=None, name="dateCreated[lte]")
    start_key: str | None = None
    limit: Annotated[int, Meta(ge=1, le=500)] = 20


class SolapiRules(TextVendorRules):
    name = "solapi"
    throttle_reason = "TooManyRequests"
    supported_settings = (
        faults.Webhook,
        faults.AlimTalkTemplate,
        faults.CallLimits,
        faults.OptOutCall,
    )

    def __init__(self, keep: int) -> None:
        super().__init__()
        self._authenticator = Authenticator()
        self._store = TextStore(keep)
        self._numbers = itertools.count(1)
        limits = faults.CallLimits()
        self._sends = CallWindow(limits.sends, _SECONDS_OF_A_LIMIT)
        self._lists = CallWindow(limits.lists, _SECONDS_OF_A_LIMIT)

    def read(self, request: HttpRequest, now: float) -> SendBatch | HttpResponse:
        path, _, query = request.path.partition("?")
        code = self._authenticator.refusal(request.headers.get("authorization", ""), now)
        refusal = _error(403, code) if code or self.revoked else None
        match request.method, path:
            case "POST", "/messages/v4/send-many/detail":
                return self._read_send(request, refusal or _throttle(self._sends, now), now)
            case "GET", "/messages/v4/list" | "/messages/v4/list-old":
                read_list = self._list
            case "GET", "/iam/v1/black" | "/iam/v1/black/":
                read_list = self._list_opt_outs
            case _:
                return _error(404, None)
        try:
            return refusal or _throttle(self._lists, now) or read_list(query)
        except UNREADABLE as error:
            return _error(400, None, str(error))

    def limit_calls(self, sends: int, lists: int) -> None:
        self._sends.limit, self._lists.limit = sends, lists

    def refuse(
        self, request: HttpRequest, status: int, reason: str | None, now: float
    ) -> HttpResponse:
        return _error(status, reason)

    def codes(self, text: Text) -> ResultCodes:
        return _ALIMTALK_CODES if text.content.type == "ATA" else _CODES

    def note_update(self, text: Text) -> None:
        self._store.note_update(text)

    def posts(self, texts: list[Text], *, backwards: bool) -> list[list[WebhookCall]]:
        if self.webhook_url is None:
            return []
        bodies = (
            json.encode([_report(text) for text in hundred])
            for hundred in in_hundreds(texts, backwards=backwards)
        )
        return [[WebhookCall(self.webhook_url, _WEBHOOK_HEADERS, body) for body in bodies]]

    def retry_of(self, post: WebhookCall) -> WebhookCall | None:
        reports = json.decode(post.body)
        retries = reports[0]["retryCount"] + 1
        if retries >= _CALLS_OF_A_WEBHOOK:
            return None
        body = json.encode([report | {"retryCount": retries} for report in reports])
        return WebhookCall(post.url, post.headers, body)

    def _read_send(
        self, request: HttpRequest, refusal: HttpResponse | None, now: float
    ) -> SendBatch:
        try:
            if "application/json" not in request.headers.get("content-type", ""):
                raise ValueError("The body must be application/json")
            send = json.decode(request.body, type=SendRequest)
        except UNREADABLE as error:
            return SendBatch([], refusal or _error(400, None, str(error)))
        stamp = f"4V{datetime.fromtimestamp(now, korean.KST):%Y%m%d%H%M%S}"
        group_id = f"G{stamp}{next(self._numbers):015X}"
        texts = [self._text(message, stamp, group_id, now) for message in send.messages]
        if not send.allow_duplicates:
            _refuse_duplicates(texts)
        return SendBatch(texts, refusal or partial(self._accept, send, texts))

    def _text(self, message: SolapiMessage, stamp: str, group_id: str, now: float) -> Text:
        number, content, refusal = check_message(message, self.templates)
        if number in self.opt_outs and content.text.startswith("(광고)"):
            refusal = refusal or "1061"
        content.id = f"M{stamp}{next(self._numbers):015X}"
        vendor_fields = {
            "messageId": content.id,
            "groupId": group_id,
            "accountId": _ACCOUNT_ID,
            "type": content.type,
            "to": message.to,
            "from": message.sender,
            "country": message.country,
            "customFields": message.custom_fields,
            "kakaoOptions": message.kakao_options,
        }
        keys = (content.id, group_id, message.to)
        return Text(
            number, content, json.encode(message).decode(), now, refusal, vendor_fields, keys
        )

    def _accept(self, send: SendRequest, texts: list[Text]) -> HttpResponse:
        for text in texts:
            self._store.add(text)
        accepted = [text for text in texts if text.refusal is None]
        answer: dict[str, Any] = {
            "groupInfo": _group_info(send, texts[0], len(accepted)),
            "failedMessageList": [
                text.vendor_fields | _status(text) for text in texts if text.refusal
            ],
        }
        if send.show_message_list:
            answer["messageList"] = [
                {name: text.vendor_fields[name] for name in ("messageId", "customFields")}
                | _status(text)
                for text in accepted
            ]
        return json_response(200, answer)

    def _list(self, query: str) -> HttpResponse:
        pairs = parse_qsl(query)
        given = dict(pairs)
        if "messageIds" in given:
            given["messageIds"] = ",".join(value for name, value in pairs if name == "messageIds")
        search = msgspec.convert(given, _Search, strict=False)
        found = list(itertools.islice(self._search(search), search.limit + 1))
        page = {
            "limit": search.limit,
            "startKey": search.start_key,
            "nextKey": found.pop().content.id if len(found) > search.limit else None,
            "messageList": {text.content.id: _listed(text) for text in found},
        }
        return json_response(200, page)

    def _list_opt_outs(self, query: str) -> HttpResponse:
        search = msgspec.convert(dict(parse_qsl(query)), _OptOutSearch, strict=False)
        since = read_time(search.since) if search.since else 0.0
        before = read_time(search.until) + 0.001 if search.until else math.inf
        calls = (
            self.opt_outs_between(since, before) if search.sender_number == korean.SENDER else []
        )
        keys = [f"BL{number}" for number, _ in calls]
        start = keys.index(search.start_key) if search.start_key else 0
        end = start + search.limit
        rows = [
            {
                "handleKey": key,
                "type": "DENIAL",
                "senderNumber": korean.SENDER,
                "recipientNumber": number,
                "dateCreated": _time(at),
                "dateUpdated": _time(at),
            }
            for key, (number, at) in zip(keys[start:end], calls[start:end], strict=True)
        ]
        next_key = keys[end] if end < len(keys) else None
        page = {"limit": search.limit, "startKey": search.start_key, "nextKey": next_key}
        return json_response(200, page | {"blackList": rows})

    def _search(self, search: _Search) -> Iterator[Text]:
        since = read_time(search.start_date) if search.start_date else 0.0
        before = read_time(search.end_date) + 0.001 if search.end_date else math.inf
        by_update = search.date_type == "UPDATED"
        earliest = since - self._store.longest_wait if by_update else since
        wanted = {
            "messageId": search.message_id,
            "groupId": search.group_id,
            "to": search.to,
            "from": search.sender,
            "type": search.type,
        }.items()
        for text in newest_first(self._candidates(search), earliest, before, search.start_key):
            if (
                (not by_update or since <= (text.updated_at or text.created_at) < before)
                and search.status_code in (None, _code(text))
                and all(value in (None, text.vendor_fields[name]) for name, value in wanted)
            ):
                yield text

    def _candidates(self, search: _Search) -> Sequence[Text]:
        if search.message_ids is not None:
            ids = sorted(set(re.findall(r"M4V\w+", search.message_ids)))
            return [text for one in ids for text in self._store.find(one)]
        key = search.message_id or search.group_id or search.to
        return self._store.find(key) if key else self._store.texts


def _refuse_duplicates(texts: list[Text]) -> None:
    seen = set()
    for text in texts:
        if text.refusal is None:
            text.refusal = "1026" if text.token in seen else None
            seen.add(text.token)


def _error(
    status: int, code: str | None, message: str = "요청을 처리할 수 없습니다."
) -> HttpResponse:
    code = code or _USUAL_ERRORS.get(status, "InternalError")
    return json_response(status, {"errorCode": code, "errorMessage": message}, code)


def _throttle(window: CallWindow, now: float) -> HttpResponse | None:
    if not (wait := window.admit(now)):
        return None
    response = _error(429, None)
    headers = ("x-ratelimit-remaining", "0"), ("x-retry-after", f"{wait + 0.0005:.3f}")
    return replace(response, headers=(*response.headers, *headers))


def _time(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def _code(text: Text) -> str:
    return text.refusal or text.content.result or ("3000" if text.updated_at else "2000")


def _status(text: Text) -> dict[str, str]:
    code = _code(text)
    return {"statusCode": code, "statusMessage": _STATUS_MESSAGES.get(code, "실패")}


def _network(text: Text) -> tuple[str | None, str | None]:
    by_carrier = text.content.type != "ATA" and is_korean(text.token)
    return _NETWORKS[carrier_of(text.token)] if by_carrier and text.content.result else (None, None)


def _progress(text: Text) -> dict[str, Any]:
    reported = _time(text.updated_at) if text.content.result else None
    return {
        **text.vendor_fields,
        **_status(text),
        "dateProcessed": _time(text.created_at),
        "dateReported": reported,
        "dateReceived": reported,
        "networkCode": _network(text)[0],
    }


def _report(text: Text) -> dict[str, Any]:
    return {"eventDataId": f"E{text.content.id}", "retryCount": 0, "data": _progress(text)}


def _listed(text: Text) -> dict[str, Any]:
    ended = text.refusal or text.content.result
    listed = _progress(text)
    return listed | {
        "text": text.content.text,
        "subject": text.content.subject,
        "status": "COMPLETE" if ended else "SENDING" if text.updated_at else "PENDING",
        "reason": listed["statusMessage"],
        "networkName": _network(text)[1],
        "dateCreated": listed["dateProcessed"],
        "dateUpdated": _time(text.updated_at or text.created_at),
    }


def _group_info(send: SendRequest, first: Text, accepted: int) -> dict[str, Any]:
    free = dict.fromkeys(("requested", "replacement", "refund", "sum"), 0)
    unsent = ("sentTotal", "sentFailed", "sentSuccess", "sentPending", "sentReplacement", "refund")
    total = len(send.messages)
    return {
        "groupId": first.vendor_fields["groupId"],
        "status": "SENDING" if accepted else "FAILED",
        "accountId": _ACCOUNT_ID,
        "masterAccountId": None,
        "apiVersion": "4",
        "allowDuplicates": send.allow_duplicates,
        "isRefunded": False,
        "log": [],
        "price": {},
        "app": {},
        "countForCharge": {},
        "balance": free,
        "point": free,
        "count": dict.fromkeys(unsent, 0)
        | {"total": total, "registeredSuccess": accepted, "registeredFailed": total - accepted},
        "dateCreated": _time(first.created_at),
        "dateUpdated": _time(first.created_at),
    }
