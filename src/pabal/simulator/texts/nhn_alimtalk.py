"""Simulates NHN Cloud's AlimTalk API, v2.3."""

from collections import OrderedDict
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

from msgspec import Meta, json

from pabal.simulator.faults import AlimTalkTemplate
from pabal.simulator.messages import HttpRequest, HttpResponse
from pabal.simulator.numbers import can_receive_texts, e164
from pabal.simulator.record import Content
from pabal.simulator.texts import korean, nhn
from pabal.simulator.texts.text_store import Text
from pabal.simulator.texts.vendor import ResultCodes, SendBatch

MAX_CHARACTERS = 1300
KEY_LIFE = 600

_KEY_HEADER = "x-nc-api-idempotency-key"
_BUTTON_NAMES = {
    "name": "name",
    "type": "type",
    "linkMo": "link",
    "linkPc": "pc_link",
    "schemeIos": "ios_link",
    "schemeAndroid": "android_link",
}
_NO_TEMPLATE = AlimTalkTemplate("", "")


class _Resend(nhn.Shape):
    is_resend: bool = True


class _AlimTalkRecipient(nhn.Shape):
    recipient_no: str
    template_parameter: dict[str, str] | None = None
    content: str = ""
    buttons: Annotated[list[dict[str, Any]], Meta(max_length=5)] = []
    resend_parameter: _Resend | None = None
    recipient_grouping_key: nhn.GroupingKey | None = None


class _AlimTalkSend(nhn.Shape):
    sender_key: str
    template_code: Annotated[str, Meta(max_length=20)]
    recipient_list: Annotated[
        list[_AlimTalkRecipient], Meta(min_length=1, max_length=nhn.MAX_RECIPIENTS)
    ]
    sender_grouping_key: nhn.GroupingKey | None = None


class NhnAlimTalkRules(nhn.NhnProductRules):
    name = "KakaoTalk Bizmessage"
    root = "/alimtalk/v2.3/appkeys/"
    app_key = nhn.SETTINGS["alimtalk_app_key"]
    secret_key = nhn.SETTINGS["alimtalk_secret_key"]
    codes = ResultCodes(delivered="1000", network_fault="3006", no_subscriber="3019")
    send_routes = ("messages", "raw-messages", "auth/messages", "auth/raw-messages")
    time_format = "%Y-%m-%d %H:%M"
    longest_poll = 31 * nhn.DAY

    def __init__(self, keep: int) -> None:
        super().__init__(keep)
        self._keys: OrderedDict[str, float] = OrderedDict()
        """When each idempotency key was used."""

    def read_send(
        self, route: str, request: HttpRequest, templates: korean.ApprovedTemplates, now: float
    ) -> SendBatch:
        send = json.decode(request.body, type=_AlimTalkSend)
        template = templates.get(send.template_code)
        approved = template or _NO_TEMPLATE
        texts = [_text(route, send, one, approved, now) for one in send.recipient_list]
        self.identify(texts, send.sender_grouping_key, now)
        key = request.headers.get(_KEY_HEADER)
        headers = {"route": route} | ({_KEY_HEADER: key} if key else {})
        while self._keys and next(iter(self._keys.values())) <= now - KEY_LIFE:
            self._keys.popitem(last=False)
        code = "-1005" if key in self._keys else _check_request(route, send, template, texts)
        answer = nhn.failure(code) if code else partial(self._answer, texts, key, now)
        return SendBatch(texts, answer, headers)

    def look_up(self, route: str, query: nhn.Query) -> HttpResponse:
        match route.removeprefix("auth/").split("/"):
            case ["message-results"]:
                texts = _of_kind(self.updated(query), query.get("alimtalkMessageType"))
                results = nhn.page(texts, query, _result, "messages")
                return nhn.success(messages=results["messages"])
            case ["messages"]:
                texts = _of_kind(self.search(query), _kind(route))
                if status := query.get("messageStatus"):
                    texts = [text for text in texts if _status(text) == status]
                rows = nhn.page(texts, query, _row, "messages")
                return nhn.success(messageSearchResultResponse=rows)
            case ["messages", request_id, sequence]:
                found = _of_kind(self.store.find(f"{request_id}/{sequence}"), _kind(route))
                return nhn.success(message=_row(found[0])) if found else nhn.failure("-4101")
        return nhn.NOT_FOUND

    def _answer(self, texts: list[Text], key: str | None, now: float) -> HttpResponse:
        if key:
            self._keys[key] = now
        message = {
            name: texts[0].vendor_fields[name] for name in ("requestId", "senderGroupingKey")
        }
        message["sendResults"] = self.accept(texts)
        if all(text.refusal for text in texts):
            return nhn.failure("-1031", "All of the recipients failed.", message=message)
        return nhn.success(message=message)


def _check_request(
    route: str, send: _AlimTalkSend, template: AlimTalkTemplate | None, texts: list[Text]
) -> str | None:
    if send.sender_key != nhn.SETTINGS["sender_key"]:
        return "-2017"
    if template is None:
        return "-3003"
    shown = (template.text + text.content.text for text in texts)
    if route.startswith("auth/") and not all(
        nhn.has_word(f"{nhn.AUTH_WORDS}|verif", each) for each in shown
    ):
        return "-8006"
    return None


def _text(
    route: str,
    send: _AlimTalkSend,
    recipient: _AlimTalkRecipient,
    template: AlimTalkTemplate,
    now: float,
) -> Text:
    number = e164(recipient.recipient_no.replace("-", ""))
    is_raw = route.endswith("raw-messages")
    if is_raw:
        text = recipient.content if korean.follows(template.text, recipient.content) else None
        ordered = sorted(recipient.buttons, key=lambda button: button.get("ordering", 0))
        buttons = korean.read_buttons(template, ordered, _BUTTON_NAMES)
    else:
        text = korean.fill(template.text, recipient.template_parameter or {}, wrapped=False)
        buttons = korean.fill_buttons(template, recipient.template_parameter or {}, wrapped=False)
    content = Content("ATA", text or recipient.content, template=send.template_code)
    content.variables = recipient.template_parameter
    content.buttons = buttons or None
    content.vendor_fallback = (recipient.resend_parameter or _Resend()).is_resend
    if not can_receive_texts(number):
        refusal: str | None = "-4019"
    elif text is None:
        refusal = "-3010" if is_raw else "-3004"
    elif buttons is None:
        refusal = "-3011" if is_raw else "-3004"
    else:
        refusal = "-3048" if len(text) > MAX_CHARACTERS else None
    vendor_fields = {
        "recipientNo": recipient.recipient_no,
        "recipientGroupingKey": recipient.recipient_grouping_key,
        "kakaoMessageType": f"ALIMTALK_{_kind(route)}",
    }
    return Text(number, content, json.encode(recipient).decode(), now, refusal, vendor_fields)


def _kind(route: str) -> str:
    return "AUTH" if route.startswith("auth/") else "NORMAL"


def _of_kind(texts: Sequence[Text], kind: str | None) -> Sequence[Text]:
    if kind is None:
        return texts
    return [text for text in texts if text.vendor_fields["kakaoMessageType"] == f"ALIMTALK_{kind}"]


def _status(text: Text) -> str:
    return "FAILED" if text.content.delivered is False else "COMPLETED"


def _result(text: Text) -> dict[str, Any]:
    return {
        "requestId": text.vendor_fields["requestId"],
        "recipientSeq": text.vendor_fields["recipientSeq"],
        **nhn.dates(text),
        "messageStatus": _status(text),
        "resultCode": text.content.result,
        "resendStatus": "RSC02" if text.content.vendor_fallback else "RSC01",
        "resendResultCode": None,
        "resendRequestId": None,
    }


def _row(text: Text) -> dict[str, Any]:
    content = text.content
    return (
        text.vendor_fields
        | _result(text)
        | {"templateCode": content.template, "content": content.text}
    )
