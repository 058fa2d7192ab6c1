"""/v1/templates: storing templates, reading their versions, and previewing them."""

import time
from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict

from pabal.channels.registry import CHANNELS
from pabal.domain.messages import Channel, Content, InvalidField
from pabal.framework.http.endpoints import Call, Endpoint
from pabal.framework.http.problems import Problem
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.infra.field_errors import matching
from pabal.infra.request_fields import Label, RequestBody, parameter
from pabal.templates.cache import TemplateCache
from pabal.templates.fields import TemplateName, Variables, Version
from pabal.templates.rules import LONGEST_TEXT, TemplateContent, as_texts
from pabal.templates.store import StoredTemplate, TemplateStore

Text = Annotated[str, Meta(min_length=1, max_length=LONGEST_TEXT)]
VendorTemplateId = Annotated[
    str, matching(r"^[!-~]{1,100}$(?!\n)", "1 to 100 ASCII characters with no space")
]
_VERSION_QUERY = {"version": "The latest if left out."}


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


class NamedWordingRequest(WordingRequest, frozen=True, kw_only=True):
    name: TemplateName


class TemplateView(Struct):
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
    """Any key may read and preview templates. Only an admin key may change them."""

    def __init__(self, wiring: Wiring, templates: TemplateCache) -> None:
        super().__init__(wiring)
        self._templates = templates
        self._template_store = TemplateStore(self.database)

    def endpoints(self) -> list[Endpoint]:
        every, one = "/v1/templates", "/v1/templates/{name}"
        return [
            Endpoint("GET", every, self.list_templates, "send", 200, returns=TemplateViews),
            Endpoint(
                "POST", every, self.add_template, "admin", 201, NamedWordingRequest, TemplateView
            ),
            Endpoint("PUT", one, self.put_template, "admin", 200, WordingRequest, TemplateView),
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

    async def list_templates(self, _: Call) -> TemplateViews:
        """The latest version of each."""
        return TemplateViews(list(map(_view, await self._template_store.latest())))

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
        template = await self._template_store.put(name, wording, call.key.name, time.time())
        self._templates.forget(name)
        return _view(template)

    async def _find(self, call: Call) -> StoredTemplate:
        version = call.request.query_params.get("version")
        number = None if version is None else parameter(version, "version", Version)
        if template := await self._template_store.get(_name(call), number):
            return template
        raise Problem(404, "not_found", "There is no such template or version.", "name")


def _name(call: Call) -> str:
    return str(parameter(call.request.path_params["name"], "name", TemplateName))


def _view(template: StoredTemplate) -> TemplateView:
    fields = asdict(template)
    wording = fields.pop("wording")
    return TemplateView(**fields, **asdict(wording), variables=wording.variables())
