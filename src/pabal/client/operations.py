"""What both clients can do, each written once as a plan. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal, Unpack
from urllib.parse import quote, urlencode

from pabal.client.calls import Api, Pause, Plan, checked_key, encode
from pabal.client.errors import NotFinal
from pabal.client.requests import (
    Channel,
    Digest,
    Filters,
    Lane,
    Limit,
    Options,
    Profile,
    Recipient,
    Token,
    Variables,
    Wording,
)
from pabal.client.results import (
    Caller,
    Category,
    Consent,
    ConsentFeedPage,
    Device,
    InboxPage,
    Message,
    MessagePage,
    Preview,
    RefusedRequestPage,
    Template,
    Usage,
    User,
    UserToken,
    read,
)

_FIRST_POLL, _SLOWEST_POLL = 0.05, 2.0


def send(
    api: Api,
    channel: Channel,
    to: Recipient,
    *,
    lane: Lane = "realtime",
    idempotency_key: str | None = None,
    **options: Unpack[Options],
) -> Plan[str]:
    """Send one message, and return its id once it is durable.

    Retries never send it twice. With an `idempotency_key`, nor does the same call within 24 hours.
    """
    body = encode({"channel": channel, "lane": lane, "to": [to], **options})
    [message_id] = yield from api.submit("/v1/messages", body, checked_key(idempotency_key))
    return message_id


def get(api: Api, message_id: str) -> Plan[Message]:
    """Return a message's current status and deliveries."""
    return read(Message, (yield from watch(api, message_id, 0)))


def wait(api: Api, message_id: str, timeout: float = 60) -> Plan[Message]:
    """Wait until a message is final, delivered or not.

    Raises `NotFinal` after `timeout` seconds.
    """
    message = read(Message, (yield from watch(api, message_id, timeout)))
    if not message.final:
        raise NotFinal(message)
    return message


def watch(api: Api, message_id: str, timeout: float) -> Plan[dict[str, Any]]:
    """Poll a message, and return its JSON once it is final or `timeout` seconds have passed."""
    path, deadline, pause = _path("messages", message_id), api.clock() + timeout, _FIRST_POLL
    while True:
        retry_for = min(api.retry_for, max(0, deadline - api.clock())) if timeout else api.retry_for
        message: dict[str, Any] = yield from replace(api, retry_for=retry_for).call("GET", path)
        if message["final"] or (left := deadline - api.clock()) <= 0:
            return message
        yield Pause(min(pause, left))
        pause = min(1.5 * pause, _SLOWEST_POLL)


def cancel(api: Api, message_id: str) -> Plan[Message]:
    """Stops a message that is scheduled, queued or retrying. Raises `Conflict` if it is final."""
    return read(Message, (yield from api.call("POST", _path("messages", message_id, "cancel"))))


def report_opened(api: Api, message_id: str) -> Plan[None]:
    """Reports that a message was opened. A push carries its id as `pabal_id`. Safe to repeat."""
    yield from api.call("POST", _path("messages", message_id, "opened"))


def search_page(api: Api, filters: Filters, cursor: str | None) -> Plan[MessagePage]:
    # Left out, an empty filter would find everybody's messages.
    if empty := [name for name, value in filters.items() if value in (None, "")]:
        raise ValueError(f"{empty[0]} must not be empty")
    return read(
        MessagePage, (yield from api.call("GET", _path("messages", **filters, cursor=cursor)))
    )


def put_user(api: Api, user: str, **profile: Unpack[Profile]) -> Plan[User]:
    """Replaces the user's whole profile."""
    return read(User, (yield from api.call("PUT", _path("users", user), profile)))


def patch_user(api: Api, user: str, **changes: Unpack[Profile]) -> Plan[User]:
    """Change only the fields given, and return the whole profile. None clears a field."""
    return read(User, (yield from api.call("PATCH", _path("users", user), changes)))


def get_user(api: Api, user: str, *, app: str | None = None) -> Plan[User]:
    """Return a user's profile. Raises `NotFound` if they have none."""
    return read(User, (yield from api.call("GET", _path("users", user, app=app))))


def delete_user(api: Api, user: str, *, app: str | None = None) -> Plan[None]:
    """Erase a user's data, including their message history."""
    yield from api.call("DELETE", _path("users", user, app=app))


def register_device(api: Api, user: str, **token: Unpack[Token]) -> Plan[None]:
    """Gives a token to this user, taking it from any other. Call it at every app launch."""
    yield from api.call("POST", _path("users", user, "devices"), token)


def remove_device(api: Api, user: str, **token: Unpack[Token]) -> Plan[None]:
    """Stops sending to a token, as at sign-out."""
    yield from api.call("DELETE", _path("users", user, "devices"), token)


def devices(api: Api, user: str, *, app: str | None = None) -> Plan[list[Device]]:
    """Return the user's devices, except those whose token a vendor has reported dead."""
    answer = yield from api.call("GET", _path("users", user, "devices", app=app))
    return read(list[Device], answer["items"])


def put_consent(
    api: Api,
    to: Recipient,
    channel: Channel,
    *,
    ads: bool,
    night: bool = False,
    source: str | None = None,
    at: datetime | None = None,
    app: str = "default",
) -> Plan[Consent]:
    """Record a recipient's consent to advertisements, and return what is now in force.

    A consent with no `at` is not retried once in doubt: it could undo a refusal made meanwhile.
    """
    said = {"ads": ads, "night": night, "source": source, "at": at}
    body = {"to": to, "channel": channel, "app": app, **said}
    answer = yield from api.call("PUT", _path("consents"), body, repeatable=bool(at) or not ads)
    return read(Consent, answer)


def consents(api: Api, to: Recipient, *, app: str | None = None) -> Plan[list[Consent]]:
    """Return the consent in force for exactly this user or address, on each channel with one."""
    query = {"webpush": to["webpush"]["endpoint"]} if "webpush" in to else to
    answer = yield from api.call("GET", _path("consents", **query, app=app))
    return read(list[Consent], answer["items"])


def consent_feed(
    api: Api, cursor: str | None = None, *, limit: int | None = None
) -> Plan[ConsentFeedPage]:
    """Returns the changes of consent after `cursor`, oldest first. Store its `next` to read on."""
    path = _path("consents", "feed", cursor=cursor, limit=limit)
    return read(ConsentFeedPage, (yield from api.call("GET", path)))


def put_category(
    api: Api,
    name: str,
    *,
    optional: bool = False,
    limit: Limit | None = None,
    digest: Digest | None = None,
    app: str | None = None,
) -> Plan[Category]:
    """Add a category, or replace it whole."""
    body = {"optional": optional, "limit": limit, "digest": digest}
    return read(Category, (yield from api.call("PUT", _path("categories", name, app=app), body)))


def get_category(api: Api, name: str, *, app: str | None = None) -> Plan[Category]:
    """Return a category, or raise `NotFound`."""
    return read(Category, (yield from api.call("GET", _path("categories", name, app=app))))


def categories(api: Api, *, app: str | None = None) -> Plan[list[Category]]:
    """Return an app's categories, by name."""
    return read(list[Category], (yield from api.call("GET", _path("categories", app=app)))["items"])


def delete_category(api: Api, name: str, *, app: str | None = None) -> Plan[None]:
    """Delete a category. Messages that name it are then refused."""
    yield from api.call("DELETE", _path("categories", name, app=app))


def put_preferences(
    api: Api, user: str, categories: Mapping[str, Mapping[Channel, bool]], *, app: str | None = None
) -> Plan[dict[str, dict[str, bool]]]:
    """Replace the user's preferences, such as `{"reviews": {"push": False}}`, and return them."""
    path = _path("users", user, "preferences", app=app)
    return dict((yield from api.call("PUT", path, {"categories": categories}))["categories"])


def get_preferences(
    api: Api, user: str, *, app: str | None = None
) -> Plan[dict[str, dict[str, bool]]]:
    """Return the user's preferences by category and channel. One that is left out is on."""
    path = _path("users", user, "preferences", app=app)
    return dict((yield from api.call("GET", path))["categories"])


def inbox(
    api: Api,
    user: str,
    cursor: str | None = None,
    *,
    status: Literal["active", "unread", "archived"] | None = None,
    limit: int | None = None,
    app: str | None = None,
) -> Plan[InboxPage]:
    """Return a page of the user's inbox, newest first. Pass its `next` to read on."""
    path = _path("users", user, "inbox", cursor=cursor, status=status, limit=limit, app=app)
    return read(InboxPage, (yield from api.call("GET", path)))


def unread_count(api: Api, user: str, *, app: str | None = None) -> Plan[int]:
    """Return how many of the user's inbox entries are neither read nor archived."""
    return int(
        (yield from api.call("GET", _path("users", user, "inbox", "count", app=app)))["unread"]
    )


def mark_inbox(
    api: Api,
    user: str,
    action: Literal["read", "unread", "archive", "unarchive"],
    ids: Sequence[str] | Literal["all"],
    *,
    app: str | None = None,
) -> Plan[int]:
    """Change up to 1,000 inbox entries, or `"all"`, and return the unread count."""
    body = {"all": True} if ids == "all" else {"ids": ids}
    path = _path("users", user, "inbox", action, app=app)
    return int((yield from api.call("POST", path, body))["unread"])


def create_user_token(
    api: Api, user: str, *, ttl: int = 3600, app: str | None = None
) -> Plan[UserToken]:
    """Return a token with which the user's app reaches their own inbox and preferences."""
    path = _path("users", user, "tokens", app=app)
    return read(UserToken, (yield from api.call("POST", path, {"ttl": ttl})))


def refused_requests(
    api: Api, cursor: str | None = None, *, limit: int | None = None
) -> Plan[RefusedRequestPage]:
    """Return the requests that were refused from the caller's Kafka topic, newest first."""
    path = _path("dead-letters", cause="request_refused", cursor=cursor, limit=limit)
    return read(RefusedRequestPage, (yield from api.call("GET", path)))


def put_template(api: Api, name: str, **wording: Unpack[Wording]) -> Plan[Template]:
    """Stores a new version, unless the latest says the same. A shared one needs an admin key."""
    return read(Template, (yield from api.call("PUT", _path("templates", name), wording)))


def get_template(
    api: Api, name: str, *, version: int | None = None, app: str | None = None
) -> Plan[Template]:
    """Return a template's latest version, or the one named."""
    return read(
        Template, (yield from api.call("GET", _path("templates", name, version=version, app=app)))
    )


def templates(api: Api, *, archived: bool = False) -> Plan[list[Template]]:
    """Return the latest version of every template in use, or of every archived one."""
    path = _path("templates", archived="true" if archived else None)
    return read(list[Template], (yield from api.call("GET", path))["items"])


def preview_template(
    api: Api,
    name: str,
    variables: Variables,
    *,
    version: int | None = None,
    app: str | None = None,
    locale: str | None = None,
    time_zone: str | None = None,
    channel: Channel | None = None,
    draft: Wording | None = None,
) -> Plan[Preview]:
    """Render a template, or an unsaved `draft` of it, and send nothing."""
    path = _path("templates", name, "preview", version=version, app=app)
    given = {"locale": locale, "time_zone": time_zone, "channel": channel, "draft": draft}
    body = {"variables": variables} | {key: value for key, value in given.items() if value}
    return read(Preview, (yield from api.call("POST", path, body)))


def list_draft_variables(
    api: Api, name: str, draft: Wording, *, app: str | None = None
) -> Plan[list[str]]:
    """Check an unsaved draft of a template, and return the names of the variables that it uses."""
    answer = yield from api.call("POST", _path("templates", name, "variables", app=app), draft)
    return list(answer["variables"])


def archive_template(api: Api, name: str, *, app: str | None = None) -> Plan[Template]:
    """Hide a template, and refuse new requests that name it."""
    path = _path("templates", name, "archive", app=app)
    return read(Template, (yield from api.call("POST", path)))


def restore_template(api: Api, name: str, *, app: str | None = None) -> Plan[Template]:
    """Bring an archived template back."""
    path = _path("templates", name, "restore", app=app)
    return read(Template, (yield from api.call("POST", path)))


def usage(api: Api, month: str | None = None, *, caller: str | None = None) -> Plan[Usage]:
    """Return the counts and cost of a month, such as `2027-01`, or of this one."""
    return read(Usage, (yield from api.call("GET", _path("usage", month=month, caller=caller))))


def usage_csv(api: Api, month: str | None = None, *, caller: str | None = None) -> Plan[str]:
    """Return a month's usage as CSV, beginning with the byte order mark that Excel needs."""
    return str((yield from api.call("GET", _path("usage", "export", month=month, caller=caller))))


def put_budget(api: Api, caller: str, amount: float) -> Plan[None]:
    """Set the most that a caller may spend in a calendar month. It takes an admin key."""
    yield from api.call("PUT", _path("budgets", caller), {"amount": amount})


def delete_budget(api: Api, caller: str) -> Plan[None]:
    """Remove a caller's budget. It takes an admin key."""
    yield from api.call("DELETE", _path("budgets", caller))


def callers(api: Api) -> Plan[list[Caller]]:
    """List each caller's share, backlog and latency, largest backlog first. Needs an admin key."""
    return read(list[Caller], (yield from api.call("GET", "/v1/callers"))["items"])


def set_caller_share(api: Api, name: str, share: int) -> Plan[None]:
    """Give a caller `share` turns for each turn of an ordinary caller. Needs an admin key."""
    yield from api.call("PUT", _path("callers", name, "share"), {"share": share})


def call(api: Api, /, method: str, path: str, body: object = None, **headers: str) -> Plan[Any]:
    """Call any other route, with JSON in and out; bytes are sent as they are.

    Once it may have had an effect, it is retried only if it is a GET.
    """
    if not path.startswith("/"):
        raise ValueError("path must begin with /")
    return (yield from api.call(method, path, body, headers, repeatable=method == "GET"))


def _path(*segments: str, **query: object) -> str:
    if not all(segments):
        raise ValueError("an id or a name must not be empty")
    # Left bare, a name such as `..` would be taken for a step up.
    path = "/".join(quote(segment, safe="").replace(".", "%2E") for segment in segments)
    given = {
        name: value.isoformat() if isinstance(value, datetime) else value
        for name, value in query.items()
        if value is not None
    }
    return f"/v1/{path}?{urlencode(given)}".removesuffix("?")
