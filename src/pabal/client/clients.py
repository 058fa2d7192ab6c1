"""The sync and async clients, which perform the I/O that the plans in `operations` ask for.

httpx is slow to import, and a receiver of callbacks has no use for it. The first client loads it.
"""

import os
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import closing
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack
from urllib.parse import urlsplit

from pabal.client import bulk, campaigns, email, operations, users
from pabal.client.calls import END, Api, ApiRequest, ApiResponse, NoResponse, Pause, Plan, Pull
from pabal.client.requests import Filters
from pabal.client.results import Message

if TYPE_CHECKING:
    from ssl import SSLContext

    import httpx

    from pabal.client.connection_pool import AsyncConnectionPool

P = ParamSpec("P")
T = TypeVar("T")
Http = TypeVar("Http", "httpx.Client", "AsyncConnectionPool")


class _Base(Generic[Http]):
    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        timeout: float = 30,
        retry_for: float = 60,
        verify: "SSLContext | None" = None,
    ) -> None:
        """`url` and `key` default to `PABAL_URL` and `PABAL_KEY`.

        An attempt is given up after `timeout` seconds of silence. Lost connections, 429 and 5xx
        are retried for `retry_for` seconds. `verify` is for a private certificate authority.
        """
        self.url = _checked_url(_given(url, "PABAL_URL"))
        key = _given(key, "PABAL_KEY")
        if not (key.isascii() and key.isprintable()):
            raise ValueError("key is not an API key")
        self._api = Api(self.url, timeout, retry_for)
        headers = {"Authorization": f"Bearer {key}"}
        self._http: Http = self._open(headers=headers, timeout=timeout, verify=verify or True)

    def _open(self, **options: Any) -> Http:
        raise NotImplementedError

    def _build(self, request: ApiRequest) -> "httpx.Request":
        headers = {name.encode(): value.encode() for name, value in request.headers.items()}
        url = self.url + request.path
        return self._http.build_request(request.method, url, content=request.body, headers=headers)


def blocking(
    plan: Callable[Concatenate[Api, P], Plan[T]],
) -> Callable[Concatenate["Client", P], T]:
    """Turn a plan function into a method of `Client`."""

    @wraps(plan)
    def method(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return client._run(plan(client._api, *args, **kwargs))

    return method


def awaitable(
    plan: Callable[Concatenate[Api, P], Plan[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    """Turn a plan function into a coroutine method of `AsyncClient`."""

    @wraps(plan)
    async def method(client: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await client._run(plan(client._api, *args, **kwargs))

    return method


class Client(_Base["httpx.Client"]):
    """The blocking client of Pabal's API. One instance may be shared by any number of threads."""

    send = blocking(operations.send)
    send_to_all = blocking(bulk.send_to_all)
    send_many = blocking(bulk.send_many)
    get = blocking(operations.get)
    wait = blocking(operations.wait)
    cancel = blocking(operations.cancel)
    report_opened = blocking(operations.report_opened)
    put_user = blocking(operations.put_user)
    patch_user = blocking(operations.patch_user)
    get_user = blocking(operations.get_user)
    delete_user = blocking(operations.delete_user)
    register_device = blocking(operations.register_device)
    remove_device = blocking(operations.remove_device)
    devices = blocking(operations.devices)
    import_users = blocking(users.import_users)
    list_users = blocking(users.list_users)
    export_users = blocking(users.export_users)
    create_campaign = blocking(campaigns.create_campaign)
    upload_campaign_file = blocking(campaigns.upload_campaign_file)
    send_campaign_test = blocking(campaigns.send_campaign_test)
    start_campaign = blocking(campaigns.start_campaign)
    pause_campaign = blocking(campaigns.pause_campaign)
    resume_campaign = blocking(campaigns.resume_campaign)
    cancel_campaign = blocking(campaigns.cancel_campaign)
    delete_campaign = blocking(campaigns.delete_campaign)
    get_campaign = blocking(campaigns.get_campaign)
    list_campaigns = blocking(campaigns.list_campaigns)
    export_campaign = blocking(campaigns.export_campaign)
    put_consent = blocking(operations.put_consent)
    import_consents = blocking(bulk.import_consents)
    consents = blocking(operations.consents)
    consent_feed = blocking(operations.consent_feed)
    refused_requests = blocking(operations.refused_requests)
    put_category = blocking(operations.put_category)
    get_category = blocking(operations.get_category)
    categories = blocking(operations.categories)
    delete_category = blocking(operations.delete_category)
    put_preferences = blocking(operations.put_preferences)
    get_preferences = blocking(operations.get_preferences)
    inbox = blocking(operations.inbox)
    unread_count = blocking(operations.unread_count)
    mark_inbox = blocking(operations.mark_inbox)
    create_user_token = blocking(operations.create_user_token)
    upload_attachment = blocking(email.upload_attachment)
    report_bounce = blocking(email.report_bounce)
    suppressions = blocking(email.suppressions)
    add_suppression = blocking(email.add_suppression)
    delete_suppression = blocking(email.delete_suppression)
    put_template = blocking(operations.put_template)
    get_template = blocking(operations.get_template)
    templates = blocking(operations.templates)
    preview_template = blocking(operations.preview_template)
    list_draft_variables = blocking(operations.list_draft_variables)
    archive_template = blocking(operations.archive_template)
    restore_template = blocking(operations.restore_template)
    usage = blocking(operations.usage)
    usage_csv = blocking(operations.usage_csv)
    put_budget = blocking(operations.put_budget)
    delete_budget = blocking(operations.delete_budget)
    callers = blocking(operations.callers)
    set_caller_share = blocking(operations.set_caller_share)
    call = blocking(operations.call)

    def search(self, **filters: Unpack[Filters]) -> Iterator[Message]:
        """Yield the messages that match, newest first, fetching pages as needed."""
        cursor = None
        while True:
            page = self._run(operations.search_page(self._api, filters, cursor))
            yield from page.items
            if not (cursor := page.next):
                return

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, **options: Any) -> "httpx.Client":
        import httpx

        return httpx.Client(**options)

    def _run(self, plan: Plan[T]) -> T:
        with closing(_Progress(plan)) as progress:
            while (need := progress.need) is not None:
                try:
                    reply = self._do(need)
                except Exception as error:
                    progress.fail(error)
                else:
                    progress.give(reply)
            return progress.result

    def _do(self, need: ApiRequest | Pause | Pull) -> object:
        match need:
            case ApiRequest():
                return _answer(self._http.send(self._build(need)))
            case Pause():
                time.sleep(need.seconds)
                return None
            case Pull():
                raise ValueError("an async iterable needs an AsyncClient")


class AsyncClient(_Base["AsyncConnectionPool"]):
    """The asyncio client, for one event loop. A send that is cancelled may have been accepted."""

    send = awaitable(operations.send)
    send_to_all = awaitable(bulk.send_to_all)
    send_many = awaitable(bulk.send_many)
    get = awaitable(operations.get)
    wait = awaitable(operations.wait)
    cancel = awaitable(operations.cancel)
    report_opened = awaitable(operations.report_opened)
    put_user = awaitable(operations.put_user)
    patch_user = awaitable(operations.patch_user)
    get_user = awaitable(operations.get_user)
    delete_user = awaitable(operations.delete_user)
    register_device = awaitable(operations.register_device)
    remove_device = awaitable(operations.remove_device)
    devices = awaitable(operations.devices)
    import_users = awaitable(users.import_users)
    list_users = awaitable(users.list_users)
    export_users = awaitable(users.export_users)
    create_campaign = awaitable(campaigns.create_campaign)
    upload_campaign_file = awaitable(campaigns.upload_campaign_file)
    send_campaign_test = awaitable(campaigns.send_campaign_test)
    start_campaign = awaitable(campaigns.start_campaign)
    pause_campaign = awaitable(campaigns.pause_campaign)
    resume_campaign = awaitable(campaigns.resume_campaign)
    cancel_campaign = awaitable(campaigns.cancel_campaign)
    delete_campaign = awaitable(campaigns.delete_campaign)
    get_campaign = awaitable(campaigns.get_campaign)
    list_campaigns = awaitable(campaigns.list_campaigns)
    export_campaign = awaitable(campaigns.export_campaign)
    put_consent = awaitable(operations.put_consent)
    import_consents = awaitable(bulk.import_consents)
    consents = awaitable(operations.consents)
    consent_feed = awaitable(operations.consent_feed)
    refused_requests = awaitable(operations.refused_requests)
    put_category = awaitable(operations.put_category)
    get_category = awaitable(operations.get_category)
    categories = awaitable(operations.categories)
    delete_category = awaitable(operations.delete_category)
    put_preferences = awaitable(operations.put_preferences)
    get_preferences = awaitable(operations.get_preferences)
    inbox = awaitable(operations.inbox)
    unread_count = awaitable(operations.unread_count)
    mark_inbox = awaitable(operations.mark_inbox)
    create_user_token = awaitable(operations.create_user_token)
    upload_attachment = awaitable(email.upload_attachment)
    report_bounce = awaitable(email.report_bounce)
    suppressions = awaitable(email.suppressions)
    add_suppression = awaitable(email.add_suppression)
    delete_suppression = awaitable(email.delete_suppression)
    put_template = awaitable(operations.put_template)
    get_template = awaitable(operations.get_template)
    templates = awaitable(operations.templates)
    preview_template = awaitable(operations.preview_template)
    list_draft_variables = awaitable(operations.list_draft_variables)
    archive_template = awaitable(operations.archive_template)
    restore_template = awaitable(operations.restore_template)
    usage = awaitable(operations.usage)
    usage_csv = awaitable(operations.usage_csv)
    put_budget = awaitable(operations.put_budget)
    delete_budget = awaitable(operations.delete_budget)
    callers = awaitable(operations.callers)
    set_caller_share = awaitable(operations.set_caller_share)
    call = awaitable(operations.call)

    async def search(self, **filters: Unpack[Filters]) -> AsyncIterator[Message]:
        """Yield the messages that match, newest first, fetching pages as needed."""
        cursor = None
        while True:
            page = await self._run(operations.search_page(self._api, filters, cursor))
            for message in page.items:
                yield message
            if not (cursor := page.next):
                return

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _open(self, **options: Any) -> "AsyncConnectionPool":
        from pabal.client.connection_pool import AsyncConnectionPool

        return AsyncConnectionPool(**options)

    async def _run(self, plan: Plan[T]) -> T:
        with closing(_Progress(plan)) as progress:
            while (need := progress.need) is not None:
                try:
                    reply = await self._do(need)
                except Exception as error:
                    progress.fail(error)
                else:
                    progress.give(reply)
            return progress.result

    async def _do(self, need: ApiRequest | Pause | Pull) -> object:
        import asyncio

        match need:
            case ApiRequest():
                return _answer(await self._http.send(self._build(need)))
            case Pause():
                await asyncio.sleep(need.seconds)
                return None
            case Pull():
                return await anext(need.items, END)


class _Progress(Generic[T]):
    """Steps through a plan. `need` is the I/O it awaits, or None once `result` is set."""

    result: T
    need: ApiRequest | Pause | Pull | None

    def __init__(self, plan: Plan[T]) -> None:
        self._plan = plan
        self.give(None)

    def give(self, reply: object) -> None:
        self._advance(lambda: self._plan.send(reply))

    def fail(self, error: Exception) -> None:
        import httpx

        if isinstance(self.need, ApiRequest) and isinstance(error, httpx.RequestError):
            never_left = httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout
            cause = str(error) or type(error).__name__
            retryable = "CERTIFICATE_VERIFY_FAILED" not in cause
            self.give(NoResponse(cause, not isinstance(error, never_left), retryable))
        else:
            self._advance(lambda: self._plan.throw(error))

    def close(self) -> None:
        self._plan.close()

    def _advance(self, step: Callable[[], ApiRequest | Pause | Pull]) -> None:
        try:
            self.need = step()
        except StopIteration as end:
            self.need, self.result = None, end.value


def _answer(response: "httpx.Response") -> ApiResponse:
    return ApiResponse(response.status_code, response.headers, response.content)


def _given(value: str | None, variable: str) -> str:
    value = (os.environ.get(variable, "") if value is None else value).strip()
    if not value:
        raise ValueError(f"pass {variable.removeprefix('PABAL_').lower()}, or set {variable}")
    return value


def _checked_url(url: str) -> str:
    parts = urlsplit(url)
    is_plain = url.isprintable() and not (parts.query or parts.fragment or "@" in parts.netloc)
    if not (is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0):
        raise ValueError("url must be like https://pabal.example.com, with no password or query")
    return url.rstrip("/")
