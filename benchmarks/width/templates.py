"""The rows for what messages say: Liquid, locales, images and links, and preferences."""

from benchmarks import peers
from benchmarks.rig import pushes, to_token, to_user
from benchmarks.width.platform import USERS
from benchmarks.width.work import Case, _messages, _request

_ITEMS = [{"name": "치킨", "count": 2}, {"name": "콜라", "count": 1}]
_LINES = "{% for item in items %}{{ item.name }} x{{ item.count }} {% endfor %}"
_TEMPLATES = {
    "itemised": {
        "syntax": "liquid",
        "title": "주문 완료",
        "body": "{{ name }}님, " + _LINES + "{% if off %}-{{ off }}{% endif %}",
    },
    "formatted": {
        "syntax": "liquid",
        "title": "주문 완료",
        "body": "{{ name }}님, {{ total | money }}, {{ at | time }} 도착",
    },
    "translated": {
        "title": peers.TITLE,
        "body": peers.BODY,
        "locales": {"en": {"title": "Order placed", "body": "Your order is on its way."}},
    },
}


def _with_variables(n):
    own = {"name": f"김{n}", "items": _ITEMS, "total": 10_000 + n, "at": 1_800_000_000 + n}
    return to_token(n) | {"variables": own}


def _with_name(n):
    return to_token(n) | {"variables": {"name": f"김{n}"}}


def _to_known_user(n):
    return to_user(n % USERS)


def _after(set_up, recipient, request):
    """Return a case that sends pushes, once `set_up` has run on the platform's client."""
    send, done = _messages(recipient, request), set()

    async def prepare(platform, count):
        if platform not in done:
            done.add(platform)
            await set_up(platform.async_client)
        return await send(platform, count)

    return prepare


def _templated(name, recipient, set_up=None):
    async def store(client):
        await client.put_template(name, **_TEMPLATES[name])
        if set_up:
            await set_up(client)

    return _after(store, recipient, _request("push", template=name))


async def _give_locales(client):
    items = [{"user": to_user(n)["user"], "locale": ("ko", "en-GB")[n % 2]} for n in range(USERS)]
    await client.call("POST", "/v1/users/import", {"items": items})


async def _give_preferences(client):
    """Some users have turned another channel off, so their pushes are checked and still sent."""
    await client.put_category("reviews", optional=True)
    for n in range(0, USERS, 25):
        await client.put_preferences(to_user(n)["user"], {"reviews": {"sms": False}})


def _rich(to):
    return pushes(to, image="https://shop.example/menu/7.jpg", link="https://shop.example/orders")


def _in_category(to):
    return pushes(to, category="reviews")


_OWN_TEXT = _request("push", title="주문 완료", body="#{name}님, 치킨 x2 콜라 x1 ")
CASES = [
    Case("Push, each with its own plain text", _messages(_with_name, _OWN_TEXT), 4000),
    Case("Push, the same text from a Liquid loop", _templated("itemised", _with_variables), 4000),
    Case("Push from Liquid, with money and a time", _templated("formatted", _with_variables), 4000),
    Case(
        "Push to users in two locales",
        _templated("translated", _to_known_user, _give_locales),
        4000,
    ),
    Case("Push with an image and a link", _messages(to_token, _rich), 4000),
    Case(
        "Push to users with preferences",
        _after(_give_preferences, _to_known_user, _in_category),
        4000,
    ),
]
