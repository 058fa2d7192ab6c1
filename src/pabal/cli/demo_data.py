"""The made-up food delivery service that the demo starts with: users, templates and categories."""

import secrets
from datetime import UTC, datetime
from typing import Any, NamedTuple

from pabal.consent.rules import AD_CHANNELS
from pabal.framework.cli.remote import Remote
from pabal.simulator import Simulators, faults
from pabal.simulator.webpush import SimulatedBrowser

SETTINGS = """
[receipts]
window = 2
[lanes.realtime]
attempts = 4  # So that a broken vendor leaves dead letters while someone is still watching.
[ads]
sender_name = "Pabal Eats"
sender_phone = "1588-1234"
sender_address = "서울특별시 중구 세종대로 1"
[providers.solapi.prices]
sms = 8.4
lms = 27.3
alimtalk = 6.5
[providers.nhn.prices]
sms = 9.9
lms = 30
alimtalk = 8
[providers.mail.prices]
email = 0.14
"""
CUSTOMERS = [f"customer-{number}" for number in range(1, 21)]
"""The users who get the background traffic."""

_CATEGORIES = {
    "orders": {},
    "reviews": {"optional": True, "limit": {"count": 3, "per": 86_400}},
    "promotions": {"optional": True},
}
_ALIMTALK_ID = "KA01TP001"
_ALIMTALK_TEXT = "#{name}님, 주문하신 음식이 #{minutes}분 뒤에 도착합니다."
_RECEIPT_HTML = """\
<div style="font-family: sans-serif; padding: 16px">
  <h2 style="color: #2757e8">Pabal Eats</h2>
  <p>{}</p>
  <p style="font-size: 24px"><b>{{{{ total | money }}}}</b></p>
</div>"""
_TEMPLATES: dict[str, dict[str, Any]] = {
    "arriving": {
        "default_locale": "ko",
        "title": "곧 도착합니다",
        "body": _ALIMTALK_TEXT,
        "sms": "[Pabal Eats] 음식이 #{minutes}분 뒤에 도착합니다.",
        "alimtalk": {"solapi": _ALIMTALK_ID, "nhn": _ALIMTALK_ID},
        "locales": {
            "en": {"title": "Almost there", "body": "#{name}, your food arrives in #{minutes} min."}
        },
    },
    "receipt": {
        "syntax": "liquid",
        "default_locale": "ko",
        "title": "주문 영수증",
        "body": "{{ name }}님, {{ total | money }} 결제가 완료되었습니다.",
        "html": _RECEIPT_HTML.format("{{ name }}님, 주문해 주셔서 감사합니다."),
        "locales": {
            "en": {
                "title": "Your receipt",
                "body": "{{ name }}, you paid {{ total | money }}.",
                "html": _RECEIPT_HTML.format("Thank you for your order, {{ name }}."),
            }
        },
    },
    "lunch-coupon": {
        "syntax": "liquid",
        "default_locale": "ko",
        "title": "점심 쿠폰",
        "body": "{{ name }}님, 오늘 점심 주문은 3,000원 할인됩니다.",
        "locales": {
            "en": {"title": "Lunch coupon", "body": "{{ name }}, lunch is ₩3,000 off today."}
        },
    },
}


class DemoUser(NamedTuple):
    """A made-up user. `devices` has one token or subscription for each kind of device."""

    id: str
    name: str
    phone: str
    locale: str
    tier: str
    devices: dict[str, Any]

    @property
    def email(self) -> str:
        return f"{self.id}@example.com"


def make_users(vendors: Simulators) -> list[DemoUser]:
    """Return one user on each simulated carrier, and then the customers."""

    def device(kind: str) -> dict[str, Any]:
        return {kind: secrets.token_hex(32)}

    browser = {"webpush": SimulatedBrowser().subscription(vendors.webpush.url)}
    every_device = device("fcm") | device("apns") | browser
    users = [
        DemoUser("u-17", "민지", "+821020000017", "ko", "gold", every_device),
        DemoUser("u-18", "하준", "+821020000000", "ko", "silver", {}),
        DemoUser("u-19", "Alex", "+821020000019", "en", "gold", device("apns")),
    ]
    for number, user in enumerate(CUSTOMERS, 1):
        phone, tier = f"+82104000{number:04}", "silver" if number % 4 else "gold"
        devices = device("fcm" if number % 3 else "apns")
        users.append(DemoUser(user, f"고객{number}", phone, "ko", tier, devices))
    return users


def approve_alimtalk(vendors: Simulators) -> None:
    """Register the AlimTalk template with the vendors, as Kakao's approval would."""
    for vendor in (vendors.solapi, vendors.nhn):
        vendor.inject(faults.AlimTalkTemplate(_ALIMTALK_ID, _ALIMTALK_TEXT))


def load_data(remote: Remote, users: list[DemoUser]) -> None:
    """Store everything through the API. Users agree to ads at night too, so any hour works."""
    for name, category in _CATEGORIES.items():
        remote.call("PUT", f"/v1/categories/{name}", category)
    for name, template in _TEMPLATES.items():
        remote.call("PUT", f"/v1/templates/{name}", template)
    for user in users:
        profile = {"phone": user.phone, "email": user.email, "locale": user.locale}
        attributes = {"name": user.name, "tier": user.tier}
        remote.call("PUT", f"/v1/users/{user.id}", profile | {"attributes": attributes})
        for kind, token in user.devices.items():
            remote.call("POST", f"/v1/users/{user.id}/devices", {kind: token})
    agreed = {"ads": True, "night": True, "source": "signup", "at": datetime.now(UTC).isoformat()}
    consents = [
        agreed | {"to": {"user": user.id}, "channel": channel}
        for user in users
        for channel in AD_CHANNELS
    ]
    remote.call("POST", "/v1/consents/import", {"items": consents})
    no_review_mail = {"categories": {"reviews": {"email": False}}}
    remote.call("PUT", f"/v1/users/{users[0].id}/preferences", no_review_mail)
    remote.call("POST", "/v1/suppressions", {"email": "no-such-mailbox@example.com"})
