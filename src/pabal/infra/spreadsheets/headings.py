"""Recognises the headings that people give to columns of recipients."""

import re
import unicodedata

from pabal.domain.messages import RecipientKind

RECIPIENT_HEADINGS: dict[RecipientKind, str] = {
    "phone": "phone phonenumber phoneno mobile mobilenumber mobilephone cellphone tel telephone hp"
    " 전화번호 전화 휴대폰 휴대폰번호 휴대전화 휴대전화번호 핸드폰 핸드폰번호 연락처"
    " 수신번호 수신자번호 받는번호 phone1value",
    "email": "email emailaddress mail 이메일 이메일주소 메일 메일주소 전자우편 email1value",
    "user": "user userid 사용자 사용자id 사용자아이디 회원id 회원아이디 회원번호 아이디",
    "fcm": "fcm fcmtoken fcm토큰",
    "apns": "apns apnstoken apns토큰",
    "webpush": "webpush subscription",
}
"""Known headings, normalized. Google Contacts exports "Phone 1 - Value"."""
_IGNORED_IN_HEADINGS = re.compile(r"[\s_.*:\-\u200b-\u200f\ufeff]")


def normalize_heading(heading: str) -> str:
    return _IGNORED_IN_HEADINGS.sub("", unicodedata.normalize("NFKC", heading).casefold())
