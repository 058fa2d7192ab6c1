"""Simulates NHN Cloud's SMS API, v3.0."""

import re
from functools import partial
from typing import Annotated, Any

from msgspec import Meta, json

from pabal.simulator.messages import HttpRequest, HttpResponse
from pabal.simulator.numbers import can_receive_texts, carrier_of, e164, is_korean
from pabal.simulator.record import Content
from pabal.simulator.texts import korean, nhn
from pabal.simulator.texts.text_store import Text
from pabal.simulator.texts.vendor import ResultCodes, SendBatch

_KINDS = {
    "sender/sms": ("SMS", "NORMAL_SMS"),
    "sender/mms": ("LMS", "NORMAL_LMS"),
    "sender/auth/sms": ("SMS", "AUTH_SMS"),
    "sender/ad-sms": ("SMS", "AD_SMS"),
    "sender/ad-mms": ("LMS", "AD_LMS"),
}
"""By route: the type, and the webhook's `senderType`."""
_MESSAGE_TYPES = {"NORMAL_SMS": "SMS", "AD_SMS": "SMS", "AUTH_SMS": "AUTH"}
_TELECOMS = {"skt": (10001, "SKT"), "kt": (10002, "KT"), "lgu": (10003, "LGU")}
_EMOJI = re.compile("[\U00010000-\U0010ffff]")
_OUR_080 = nhn.SETTINGS["opt_out_number"].replace("-", "[ -]?")
"""NHN takes only the number that it issued."""
_ADVERTISEMENT = re.compile(rf"\(광고\).*무료 ?(수신)? ?거부\]?[\s:]*{_OUR_080}\s*", re.DOTALL)


class _SmsRecipient(nhn.Shape):
    recipient_no: str = ""
    country_code: str = "82"
    international_recipient_no: str | None = None
    template_parameter: dict[str, str] | None = None
    recipient_grouping_key: nhn.GroupingKey | None = None


class _SmsSend(nhn.Shape):
    body: str
    send_no: str
    recipient_list: Annotated[list[_SmsRecipient], Meta(min_length=1)]
    title: str | None = None
    sender_grouping_key: nhn.GroupingKey | None = None


class NhnSmsRules(nhn.NhnProductRules):
    name = "SMS"
    root = "/sms/v3.0/appKeys/"
    app_key = nhn.SETTINGS["app_key"]
    secret_key = nhn.SETTINGS["secret_key"]
    codes = ResultCodes(delivered="1000", network_fault="2001", no_subscriber="3001")
    send_routes = tuple(_KINDS)
    time_format = "%Y-%m-%d %H:%M:%S"
    longest_poll = nhn.DAY

    def read_send(
        self, route: str, request: HttpRequest, templates: korean.ApprovedTemplates, now: float
    ) -> SendBatch:
        send = json.decode(request.body, type=_SmsSend)
        texts = [_text(route, send, recipient, now) for recipient in send.recipient_list]
        self.identify(texts, send.sender_grouping_key, now)
        code = _check_request(route, send) or _check_route(route, send.body)
        answer = nhn.failure(code) if code else partial(self._answer, texts)
        return SendBatch(texts, answer, {"route": route})

    def look_up(self, route: str, query: nhn.Query) -> HttpResponse:
        if route == "message-results":
            texts = self.updated(query)
            if kind := query.get("messageType"):
                texts = [text for text in texts if _message_type(text) == kind]
            return nhn.success(body=nhn.page(texts, query, _result, "data"))
        if route in _KINDS:
            texts = [text for text in self.search(query) if _is_listed_at(route, text)]
            if status := query.get("msgStatus"):
                texts = [text for text in texts if _status(text) == status]
            return nhn.success(body=nhn.page(texts, query, _row, "data"))
        route, _, request_id = route.rpartition("/")
        if route not in _KINDS:
            return nhn.NOT_FOUND
        found = self.store.find(f"{request_id}/{int(query.get('recipientSeq', ''))}")
        if not found or not _is_listed_at(route, found[0]):
            return nhn.failure("-2008", "Invalid requestId.")
        return nhn.success(body={"data": _row(found[0])})

    def hook(self, text: Text) -> dict[str, Any]:
        status = "COMPLETED" if text.content.delivered else "FAILED"
        return {"messageStatus": status, "messageCount": 1}

    def _answer(self, texts: list[Text]) -> HttpResponse:
        data = {name: texts[0].vendor_fields[name] for name in ("requestId", "senderGroupingKey")}
        return nhn.success(
            body={"data": data | {"statusCode": "2", "sendResultList": self.accept(texts)}}
        )


def _text(route: str, send: _SmsSend, recipient: _SmsRecipient, now: float) -> Text:
    kind, sender_type = _KINDS[route]
    given = recipient.international_recipient_no or recipient.recipient_no
    digits = given.replace("-", "")
    whole = recipient.international_recipient_no
    number = f"+{digits}" if whole else e164(digits, recipient.country_code)
    content = Content(kind, send.body, send.title if kind == "LMS" else None, send.send_no)
    if is_korean(number):
        _force_to_fit(content)
    refusal = None if kind == "SMS" or is_korean(number) else "-2024"
    if not can_receive_texts(number):
        refusal = "-2019" if digits else "-2018"
    vendor_fields = {
        "recipientNo": given,
        "recipientGroupingKey": recipient.recipient_grouping_key,
        "sendNo": send.send_no,
        "senderType": sender_type,
    }
    body = json.encode(recipient).decode()
    return Text(number, content, body, now, refusal, vendor_fields)


def _force_to_fit(content: Content) -> None:
    limit = korean.SMS_BYTES if content.type == "SMS" else korean.LMS_BYTES
    text = korean.on_handset(content.text, limit)
    subject = content.subject and korean.on_handset(content.subject, korean.SUBJECT_BYTES)
    content.cut = len(text) < len(content.text) or len(subject or "") < len(content.subject or "")
    content.text, content.subject = text, subject


def _check_request(route: str, send: _SmsSend) -> str | None:
    is_long = _KINDS[route][0] == "LMS"
    title = send.title or ""
    if not send.body or (is_long and not title):
        return "-2014"
    if len(send.body) > (4000 if is_long else 255) or len(title) > 120:
        return "-2015"
    if len(send.recipient_list) > nhn.MAX_RECIPIENTS:
        return "-2016"
    if send.send_no != korean.SENDER:
        return "-2312"
    return "-2023" if _EMOJI.search(send.body + title) else None


def _check_route(route: str, body: str) -> str | None:
    if "/auth/" in route and not nhn.has_word(f"{nhn.AUTH_WORDS}|verif", body):
        return "-8000"
    return "-6003" if "/ad-" in route and not _ADVERTISEMENT.fullmatch(body) else None


def _message_type(text: Text) -> str:
    return _MESSAGE_TYPES.get(text.vendor_fields["senderType"], "LMS")


def _is_listed_at(route: str, text: Text) -> bool:
    return _MESSAGE_TYPES.get(_KINDS[route][1], "LMS") == _message_type(text)


def _status(text: Text) -> str:
    if text.content.delivered is None:
        return "2" if text.updated_at else "1"
    return "3" if text.content.delivered else "0"


def _telecom(text: Text) -> tuple[int | None, str | None]:
    known = text.content.result is not None and is_korean(text.token)
    return _TELECOMS[carrier_of(text.token)] if known else (None, None)


def _outcome(text: Text) -> dict[str, Any]:
    dates = nhn.dates(text)
    return {
        "messageType": _message_type(text),
        "requestDate": dates["requestDate"],
        "resultDate": dates["receiveDate"],
        "resultCode": text.content.result,
        "resultCodeName": text.content.result and ("성공" if text.content.delivered else "실패"),
        "telecomCodeName": _telecom(text)[1],
    }


def _row(text: Text) -> dict[str, Any]:
    return {
        **text.vendor_fields,
        **_outcome(text),
        "title": text.content.subject,
        "body": text.content.text,
        "msgStatus": _status(text),
        "telecomCode": _telecom(text)[0],
    }


def _result(text: Text) -> dict[str, Any]:
    telecom = _telecom(text)[0]
    names = ("requestId", "recipientSeq", "senderGroupingKey", "recipientGroupingKey")
    return {
        **{name: text.vendor_fields[name] for name in names},
        **_outcome(text),
        "updateDate": nhn.korean_time(text.updated_at),
        "telecomCode": telecom and str(telecom),
    }
