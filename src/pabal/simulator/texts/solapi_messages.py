"""The shape of Solapi's send request, and its rules for one message."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from pabal.simulator.numbers import can_receive_texts, e164, is_korean
from pabal.simulator.record import Content
from pabal.simulator.texts import korean

PF_ID = "KA01PF000000000000000SIMULATOR01"
ALIMTALK_CHARACTERS = 1000

_BUTTON_NAMES = {
    "buttonName": "name",
    "buttonType": "type",
    "linkMo": "link",
    "linkPc": "pc_link",
    "linkIos": "ios_link",
    "linkAnd": "android_link",
}
_DIGITS = re.compile(r"[0-9]+")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_FieldName = Annotated[str, Meta(max_length=30)]
_FieldValue = Annotated[str, Meta(max_length=100)]


class _Shape(Struct, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    pass


class KakaoOptions(_Shape):
    pf_id: str | None = None
    template_id: str | None = None
    variables: dict[str, str] = {}
    disable_sms: bool = False
    ad_flag: bool = False
    buttons: Annotated[list[dict[str, Any]], Meta(max_length=5)] = []


class SolapiMessage(_Shape):
    to: str
    sender: str | None = field(default=None, name="from")
    text: str | None = None
    subject: str | None = None
    type: Literal["SMS", "LMS", "ATA"] | None = None
    auto_type_detect: bool = True
    country: str = "82"
    custom_fields: dict[_FieldName, _FieldValue] = {}
    kakao_options: KakaoOptions | None = None


class SendRequest(_Shape):
    messages: Annotated[list[SolapiMessage], Meta(min_length=1, max_length=10_000)]
    allow_duplicates: bool = False
    show_message_list: bool = False
    app_id: str | None = None
    agent: dict[str, str] = {}


def check_message(
    message: SolapiMessage, templates: korean.ApprovedTemplates
) -> tuple[str, Content, str | None]:
    """Return the recipient in E.164, what they would see, and any code of refusal."""
    number = e164(message.to, message.country)
    content = Content(_type_of(message), message.text or "", message.subject, message.sender)
    if content.type == "ATA":
        refusal = _read_alimtalk(message, content, templates)
    else:
        refusal = "1033" if message.kakao_options else _check_text(content, number)
    return number, content, _check_numbers(message, content, number) or refusal


def _type_of(message: SolapiMessage) -> str:
    if message.type is not None:
        return message.type
    if not message.auto_type_detect:
        return "SMS"
    if message.kakao_options is not None:
        return "ATA"
    long = len(korean.in_euc_kr(message.text or "")) > korean.SMS_BYTES
    return "LMS" if long or message.subject else "SMS"


def _check_numbers(message: SolapiMessage, content: Content, number: str) -> str | None:
    needs_sender = content.type != "ATA" or content.vendor_fallback
    if not message.to or (needs_sender and not message.sender):
        return "1010"
    national = message.to.startswith("0") or not is_korean(number)
    if not (_DIGITS.fullmatch(message.to) and national and can_receive_texts(number)):
        return "1011"
    return "1062" if message.sender not in (None, korean.SENDER) else None


def _check_text(content: Content, number: str) -> str | None:
    subject = content.subject or ""
    if not content.text:
        return "1010"
    if content.type == "LMS" and not is_korean(number):
        return "1011"
    if _UNPRINTABLE.search(content.text + subject):
        return "1028"
    if is_korean(number) and not korean.fits_euc_kr(content.text + subject):
        return "1029"
    is_sms = content.type == "SMS"
    if subject and is_sms:
        return "1013"
    if len(korean.in_euc_kr(subject)) > korean.SUBJECT_BYTES:
        return "1014"
    limit = korean.SMS_BYTES if is_sms else korean.LMS_BYTES
    return "1031" if len(korean.in_euc_kr(content.text)) > limit else None


def _read_alimtalk(
    message: SolapiMessage, content: Content, templates: korean.ApprovedTemplates
) -> str | None:
    options = message.kakao_options or KakaoOptions()
    content.template = options.template_id
    content.variables = options.variables
    content.vendor_fallback = not options.disable_sms
    if options.pf_id != PF_ID:
        return "1041"
    template = templates.get(options.template_id or "")
    if template is None:
        return "1042"
    text = message.text or korean.fill(template.text, options.variables, wrapped=True)
    if text is None or not korean.follows(template.text, text):
        return "1043"
    if message.text:
        buttons = korean.read_buttons(template, options.buttons, _BUTTON_NAMES)
    else:
        buttons = korean.fill_buttons(template, options.variables, wrapped=True)
    if buttons is None:
        return "1043"
    content.text, content.buttons = text, buttons or None
    return "1031" if len(text) > ALIMTALK_CHARACTERS else None
