"""What the simulators of NHN Cloud's SMS and AlimTalk share. One port serves both."""

import itertools
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Annotated, Any, ClassVar, TypeVar
from urllib.parse import parse_qsl

from msgspec import Meta, Struct, json

from pabal.simulator import faults
from pabal.simulator.messages import HttpRequest, HttpResponse
from pabal.simulator.texts import korean
from pabal.simulator.texts.text_store import Text, TextStore, created
from pabal.simulator.texts.vendor import (
    UNREADABLE,
    ResultCodes,
    SendBatch,
    TextVendorRules,
    WebhookCall,
    as_number,
    in_hundreds,
    json_response,
)

SETTINGS = {
    "type": "nhn",
    "app_key": "SimulatorSmsApp1",
    "secret_key": "SmsKey01",
    "sender": korean.SENDER,
    "opt_out_number": "080-123-4567",
    "alimtalk_app_key": "SimulatorTalkApp",
    "alimtalk_secret_key": "TalkKey1",
    "sender_key": "51b01a70" * 5,
    "webhook_secret": "nhn-webhook-signature",
}
MAX_RECIPIENTS = 1000
AUTH_WORDS = "auth|password|にんしょう|認証|비밀번호|인증"
DAY = 86_400

GroupingKey = Annotated[str, Meta(max_length=100)]
Query = Mapping[str, str]
Item = TypeVar("Item")

_JSON_TYPE = "application/json;charset=UTF-8"
_ECHOED = ("recipientNo", "recipientSeq", "recipientGroupingKey")
_FILTERS = ("requestId", "recipientGroupingKey", "senderGroupingKey", "recipientNo")


class Shape(Struct, rename="camel", omit_defaults=True):
    pass


class NhnProductRules(ABC):
    name: ClassVar[str]
    root: ClassVar[str]
    """Its paths' start, up to the app key."""
    app_key: ClassVar[str]
    secret_key: ClassVar[str]
    codes: ClassVar[ResultCodes]
    send_routes: ClassVar[tuple[str, ...]]
    time_format: ClassVar[str]
    """Of the dates in a query."""
    longest_poll: ClassVar[int]

    def __init__(self, keep: int) -> None:
        self.store = TextStore(keep)
        self._numbers = itertools.count(1)

    @abstractmethod
    def read_send(
        self, route: str, request: HttpRequest, templates: korean.ApprovedTemplates, now: float
    ) -> SendBatch:
        """Parse and check a send request. Raises one of `UNREADABLE` if it is malformed."""

    @abstractmethod
    def look_up(self, route: str, query: Query) -> HttpResponse:
        """Answer a search or poll. Raises one of `UNREADABLE` if the query is malformed."""

    def hook(self, text: Text) -> dict[str, Any]:
        """Return this product's extra fields for the webhook that reports a text's result."""
        return {}

    def identify(self, texts: list[Text], sender_grouping_key: str | None, now: float) -> None:
        request_id = f"{korean_time(now, '%Y%m%d%H%M%S')}{self.name[0]}{next(self._numbers):010x}"
        for sequence, text in enumerate(texts, 1):
            text.content.id = f"{request_id}/{sequence}"
            text.vendor_fields |= {
                "requestId": request_id,
                "recipientSeq": sequence,
                "senderGroupingKey": sender_grouping_key,
            }
            keys = [
                (name, text.vendor_fields[name]) for name in _FILTERS if text.vendor_fields[name]
            ]
            text.keys = (text.content.id, *keys)

    def accept(self, texts: list[Text]) -> list[dict[str, Any]]:
        """Store the texts that were not refused, and return each recipient's result row."""
        for text in texts:
            if text.refusal is None:
                self.store.add(text)
        return [
            {name: text.vendor_fields[name] for name in _ECHOED} | _verdict(text.refusal)
            for text in texts
        ]

    def search(self, query: Query) -> Sequence[Text]:
        wanted = [(name, query[name]) for name in _FILTERS if name in query]
        texts: Sequence[Text] = self.store.find(wanted[0]) if wanted else self.store.texts
        dated = [kind for kind in ("Request", "Create") if f"start{kind}Date" in query]
        if not dated and "requestId" not in query:
            raise ValueError("Give requestId, or startRequestDate and endRequestDate")
        for kind in dated:
            texts = created(texts, *self.span(query, kind, 31 * DAY))
        for name, value in wanted[1:]:
            texts = [text for text in texts if text.vendor_fields[name] == value]
        if "resultCode" in query:
            succeeded = query["resultCode"] in ("MTR1", "MRC01")
            texts = [text for text in texts if text.content.delivered is succeeded]
        return texts

    def updated(self, query: Query) -> Sequence[Text]:
        return self.store.settled(*self.span(query, "Update", self.longest_poll))

    def span(self, query: Query, kind: str, longest: int) -> tuple[float, float]:
        """Return a query's date range as Unix times, including all of the last second or minute."""
        moments = (
            datetime.strptime(query.get(f"{edge}{kind}Date", ""), self.time_format)
            for edge in ("start", "end")
        )
        start, end = (moment.replace(tzinfo=korean.KST).timestamp() for moment in moments)
        if not 0 <= end - start <= longest:
            raise ValueError(f"The dates must be in order, and at most {longest // DAY} days apart")
        return start, end + (1 if "%S" in self.time_format else 60)


class NhnRules(TextVendorRules):
    name = "nhn"
    throttle_reason = "429"
    supported_settings = (faults.Webhook, faults.AlimTalkTemplate, faults.OptOutCall)
    code_pattern = r"[-E]?[1-9][0-9]{0,8}"

    def __init__(self, sms: NhnProductRules, alimtalk: NhnProductRules) -> None:
        super().__init__()
        self._sms = sms
        self._alimtalk = alimtalk
        self._numbers = itertools.count(1)

    def read(self, request: HttpRequest, now: float) -> SendBatch | HttpResponse:
        path, _, query = request.path.partition("?")
        product = self._sms if path.startswith(self._sms.root) else self._alimtalk
        if not path.startswith(product.root):
            return NOT_FOUND
        app_key, _, route = path.removeprefix(product.root).partition("/")
        refusal = self._authenticate(product, app_key, request)
        if request.method == "POST" and route in product.send_routes:
            batch = self._read_send(product, route, request, now)
            batch.answer = refusal or batch.answer
            for text in batch.texts if "/ad-" in route else ():
                if text.token in self.opt_outs:
                    text.refusal = "-6001"
            return batch
        if request.method != "GET":
            return NOT_FOUND
        try:
            if product is self._sms and route == "blockservice/recipients":
                return refusal or self._list_opt_outs(dict(parse_qsl(query)))
            return refusal or product.look_up(route, dict(parse_qsl(query)))
        except UNREADABLE as error:
            return failure("4", str(error))

    def refuse(
        self, request: HttpRequest, status: int, reason: str | None, now: float
    ) -> HttpResponse:
        return failure(reason or "-9999", status=status)

    def codes(self, text: Text) -> ResultCodes:
        return self._product_of(text).codes

    def note_update(self, text: Text) -> None:
        self._product_of(text).store.note_update(text)

    def posts(self, texts: list[Text], *, backwards: bool) -> list[list[WebhookCall]]:
        url = self.webhook_url
        if url is None:
            return []
        return [
            [
                self._post(url, product, hundred)
                for hundred in in_hundreds(
                    [text for text in texts if self._product_of(text) is product],
                    backwards=backwards,
                )
            ]
            for product in (self._sms, self._alimtalk)
        ]

    def _list_opt_outs(self, query: Query) -> HttpResponse:
        our_number = SETTINGS["opt_out_number"].replace("-", "")
        if query.get("unsubscribeNo") != our_number:
            return failure("-6000", "Unregistered unsubscribeNo.")
        is_dated = "startRequestDate" in query or "endRequestDate" in query
        period = self._sms.span(query, "Request", 31 * DAY) if is_dated else (0, math.inf)
        rows = [
            {"unsubscribeNo": our_number, "recipientNo": number, "requestDate": korean_time(at)}
            for number, at in self.opt_outs_between(*period)
        ]
        return success(body=page(rows, query, dict, "data"))

    def _product_of(self, text: Text) -> NhnProductRules:
        return self._alimtalk if text.content.type == "ATA" else self._sms

    def _authenticate(
        self, product: NhnProductRules, app_key: str, request: HttpRequest
    ) -> HttpResponse | None:
        if app_key != product.app_key:
            return failure("-1000", "Invalid appKey.")
        if self.revoked or request.headers.get("x-secret-key") != product.secret_key:
            return failure("-1001", "Invalid secretKey.")
        return None

    def _read_send(
        self, product: NhnProductRules, route: str, request: HttpRequest, now: float
    ) -> SendBatch:
        if "application/json" not in request.headers.get("content-type", ""):
            return SendBatch([], failure("-9996", "Only application/json is supported."))
        try:
            return product.read_send(route, request, self.templates, now)
        except UNREADABLE as error:
            return SendBatch([], failure("4", str(error)))

    def _post(self, url: str, product: NhnProductRules, texts: list[Text]) -> WebhookCall:
        event = {
            "hooksId": f"hooks{next(self._numbers):020d}",
            "webhookConfigId": "simulator",
            "productName": product.name,
            "appKey": product.app_key,
            "event": "MESSAGE_RESULT_UPDATE",
            "hooks": [
                {
                    "hookId": f"hook{next(self._numbers):020d}",
                    **text.vendor_fields,
                    "requestDate": korean_time(text.created_at, "%Y-%m-%dT%H:%M:%S"),
                    "receiveDate": korean_time(text.updated_at, "%Y-%m-%dT%H:%M:%S"),
                    "resultCode": text.content.result,
                    **product.hook(text),
                }
                for text in texts
            ],
        }
        signature = SETTINGS["webhook_secret"]
        headers = {"Content-Type": _JSON_TYPE, "X-Toast-Webhook-Signature": signature}
        return WebhookCall(url, headers, json.encode(event))


def korean_time(at: float, layout: str = "%Y-%m-%d %H:%M:%S.0") -> str:
    return _whole_second(math.floor(at), layout)


@lru_cache(maxsize=4096)
def _whole_second(at: int, layout: str) -> str:
    return datetime.fromtimestamp(at, korean.KST).strftime(layout)


def dates(text: Text) -> dict[str, str | None]:
    return {
        "requestDate": korean_time(text.created_at),
        "createDate": korean_time(text.created_at),
        "receiveDate": korean_time(text.updated_at) if text.content.result else None,
    }


def page(
    items: Sequence[Item], query: Query, row: Callable[[Item], dict[str, Any]], name: str
) -> dict[str, Any]:
    """Return the page of `items` that the query asks for, with its rows under `name`."""
    number, size = int(query.get("pageNum", 1)), int(query.get("pageSize", 15))
    if number < 1 or not 1 <= size <= 1000:
        raise ValueError("pageNum starts at 1, and pageSize is from 1 to 1000")
    rows = [row(item) for item in items[(number - 1) * size : number * size]]
    return {"pageNum": number, "pageSize": size, "totalCount": len(items), name: rows}


def has_word(words: str, text: str) -> bool:
    return re.search(words, text, re.IGNORECASE) is not None


def success(**payload: object) -> HttpResponse:
    return json_response(200, {"header": {"isSuccessful": True, **_verdict(None)}, **payload})


def failure(code: str, why: str = "Failed.", status: int = 200, **payload: object) -> HttpResponse:
    header = {"isSuccessful": False, "resultCode": as_number(code), "resultMessage": why}
    return json_response(status, {"header": header, **payload}, code)


def _verdict(refusal: str | None) -> dict[str, Any]:
    return {
        "resultCode": as_number(refusal or "0"),
        "resultMessage": "Failed." if refusal else "SUCCESS",
    }


NOT_FOUND = failure("-9998", "Not exist API.", 404)
