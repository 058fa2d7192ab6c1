"""/v1/templates: storing templates, reading their versions, and previewing them."""

import time
from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict

from pabal.channels.registry import CHANNELS
from pabal.domain.messages import DEFAULT_APP, Channel, Content, InvalidField
from pabal.framework.http.endpoints import Call, Endpoint
from pabal.framework.http.problems import Problem
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.infra.field_errors import matching
from pabal.infra.request_fields import Label, RequestBody, parameter
from pabal.keys.store import ApiKey
from pabal.templates.cache import TemplateCache
from pabal.templates.fields import TemplateName, Variables, Version
from pabal.templates.rules import LONGEST_TEXT, TemplateContent, as_texts
from pabal.templates.store import StoredTemplate, TemplateStore

Text = Annotated[str, Meta(min_length=1, max_length=LONGEST_TEXT)]
VendorTemplateId = Annotated[
    str, matching(r"^[!-~]{1,100}$(?!\n)", "1 to 100 ASCII characters with no space")
]
_APP_QUERY = {"app": "If left out, the key's only app, or else `default`, which every app shares."}
_VERSION_QUERY = {"version": "The latest if left out.", **_APP_QUERY}


class WordingRequest(RequestBody, frozen=True):
    """`#{name}` stands for a variable."""

    title: Text | None = None
    body: Text | None = None
    html: Annotated[Text, Meta(description="For email. Values are escaped.")] | None = None
    sms: Annotated[Text, Meta(description="The text for SMS, if not `body`.")] | None = None
    alimtalk: Annotated[
        dict[str, VendorTemplateId],
        Meta(description="By provider, its id for the approved template that `body` repeats."),
    ] = {}
    button_variables: Annotated[
        list[Label],
        Meta(max_length=100, description="Those that only the AlimTalk template's buttons use."),
    ] = []
    app: Label | None = None


class NamedWordingRequest(WordingRequest, frozen=True, kw_only=True):
    name: TemplateName


class TemplateView(Struct):
    app: str
    name: str
    version: int
    title: str | None
    body: str | None
    html: str | None
    sms: str | None
    alimtalk: dict[str, str]
    button_variables: list[str]
    variables: list[str]
    created_by: str
    created_at: datetime


class TemplateViews(Struct):
    items: list[TemplateView]


class PreviewRequest(RequestBody, frozen=True):
    variables: Variables = {}


class Preview(Struct):
    """The template filled in, and what each channel would send of it."""

    title: str | None
    body: str | None
    channels: dict[Channel, Content]


class TemplateRoutes(RouteGroup):
    """A key writes its own apps' templates. Only an admin key changes the shared ones."""

    def __init__(self, wiring: Wiring, templates: TemplateCache) -> None:
        super().__init__(wiring)
        self._templates = templates
        self._template_store = TemplateStore(self.database)

    def endpoints(self) -> list[Endpoint]:
        every, one = "/v1/templates", "/v1/templates/{name}"
        return [
            Endpoint("GET", every, self.list_templates, "send", 200, returns=TemplateViews),
            Endpoint(
                "POST",
                every,
                self.add_template,
                "send",
                201,
                NamedWordingRequest,
                TemplateView,
                query=_APP_QUERY,
                is_audited=True,
            ),
            Endpoint(
                "PUT",
                one,
                self.put_template,
                "send",
                200,
                WordingRequest,
                TemplateView,
                query=_APP_QUERY,
                is_audited=True,
            ),
            Endpoint(
                "GET",
                one,
                self.get_template,
                "send",
                200,
                returns=TemplateView,
                query=_VERSION_QUERY,
            ),
            Endpoint(
                "POST",
                f"{one}/preview",
                self.preview_template,
                "send",
                200,
                PreviewRequest,
                Preview,
                query=_VERSION_QUERY,
            ),
        ]

    async def list_templates(self, call: Call) -> TemplateViews:
        """The latest version of each shared template, and of each in the key's apps."""
        latest = await self._template_store.latest()
        return TemplateViews(
            [
                _view(each)
                for each in latest
                if each.app == DEFAULT_APP or call.key.may_use(each.app)
            ]
        )

    async def add_template(self, call: Call) -> TemplateView:
        """The same as PUT, with the name in the body."""
        return await self._put(call.body.name, call)

    async def put_template(self, call: Call) -> TemplateView:
        """Store a new version, unless the latest says the same. Old versions stay usable."""
        return await self._put(_name(call), call)

    async def get_template(self, call: Call) -> TemplateView:
        """One version of a template."""
        return _view(await self._find(call))

    async def preview_template(self, call: Call) -> Preview:
        """Fill a template in, and send nothing."""
        wording = (await self._find(call)).wording
        channels = [
            name
            for name, channel in CHANNELS.items()
            if wording.alimtalk or not channel.needs_approved_template
        ]
        values = as_texts(call.body.variables)
        filled = {channel: wording.render(channel, values) for channel in channels}
        return Preview(filled["push"].title, filled["push"].body, filled)

    async def _put(self, name: str, call: Call) -> TemplateView:
        given = call.body
        app = self._app(call, given.app)
        _check_may_write(call.key, app)
        wording = TemplateContent(
            **{field: getattr(given, field) for field in TemplateContent.__struct_fields__}
        )
        if not (wording.body or wording.html or wording.sms) or (
            wording.alimtalk and not wording.body
        ):
            raise InvalidField("body", "is required")
        if wording.button_variables and not wording.alimtalk:
            raise InvalidField("button_variables", "goes only with alimtalk")
        for provider in wording.alimtalk.keys() - self.settings.channels.get("alimtalk", {}).keys():
            raise InvalidField(f"alimtalk.{provider}", "is not an AlimTalk provider", "no_provider")
        template = await self._template_store.put(name, wording, call.key.name, time.time(), app)
        self._templates.forget(name)
        return _view(template)

    def _app(self, call: Call, named: str | None = None) -> str:
        """Return the app that a call names, or else the key's only app, or else `default`."""
        named, apps = named or call.request.query_params.get("app"), call.key.apps or ()
        if named is None and len(apps) == 1:
            [named] = apps
        return DEFAULT_APP if named in (None, DEFAULT_APP) else self.app_of(call, named)

    async def _find(self, call: Call) -> StoredTemplate:
        version = call.request.query_params.get("version")
        number = None if version is None else parameter(version, "version", Version)
        if template := await self._template_store.get(_name(call), number, self._app(call)):
            return template
        raise Problem(404, "not_found", "There is no such template or version.", "name")


def _check_may_write(key: ApiKey, app: str) -> None:
    if key.is_admin:
        return
    if key.is_test:
        raise Problem(403, "test_key", "A test key cannot change templates, which are real.")
    if key.reach.only_to:
        detail = "A key with `only_to` cannot change templates, which other keys send to anyone."
        raise Problem(403, "forbidden", detail)
    if app == DEFAULT_APP and not (key.manages_apps and key.may_use(app)):
        detail = "Every app shares the templates of `default`, so only an admin key changes them."
        raise Problem(403, "forbidden", detail, "app")
    if key.predates_apps:
        raise Problem(403, "forbidden", "Only a key that was given this app changes its templates.")


def _name(call: Call) -> str:
    return str(parameter(call.request.path_params["name"], "name", TemplateName))


def _view(template: StoredTemplate) -> TemplateView:
    fields = asdict(template)
    wording = fields.pop("wording")
    return TemplateView(**fields, **asdict(wording), variables=wording.variables())
