"""/v1/templates: storing, reading, previewing and archiving templates."""

import asyncio
import time

from msgspec import Struct
from msgspec.structs import replace

from pabal.attachments.store import FOREVER, AttachmentStore, files_of
from pabal.channels.registry import CHANNELS
from pabal.domain.messages import DEFAULT_APP, InvalidField
from pabal.framework.http.endpoints import Call, Endpoint
from pabal.framework.http.problems import Problem
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.infra.request_fields import Parameter, Parameters, parameter
from pabal.keys.store import ApiKey
from pabal.templates.budget import RenderBudget
from pabal.templates.cache import TemplateCache
from pabal.templates.checks import check_template, is_layout, not_a_layout
from pabal.templates.fields import TemplateName, Version
from pabal.templates.locales import LocaleSettings
from pabal.templates.rendering import draft_of
from pabal.templates.rules import TemplateContent
from pabal.templates.store import StoredTemplate, TemplateStore
from pabal.templates.views import (
    NamedWordingRequest,
    Preview,
    PreviewRequest,
    TemplateView,
    TemplateViews,
    WordingRequest,
    view_of,
)

_LIST_QUERY = {
    "archived": Parameter(bool, "With `true`, the archived templates in place of the others.")
}
_APP_QUERY = {"app": "If left out, the key's only app, or else `default`, which every app shares."}
_VERSION_QUERY: Parameters = {
    "version": Parameter(Version, "The latest if left out."),
    **_APP_QUERY,
}


class TemplateVariables(Struct):
    variables: list[str]


class TemplateRoutes(RouteGroup):
    """A key writes its own apps' templates. Only an admin key changes the shared ones."""

    def __init__(self, wiring: Wiring, templates: TemplateCache) -> None:
        super().__init__(wiring)
        self._templates = templates
        self._template_store = TemplateStore(self.database)

    def endpoints(self) -> list[Endpoint]:
        every, one = "/v1/templates", "/v1/templates/{name}"
        return [
            Endpoint(
                "GET",
                every,
                self.list_templates,
                "send",
                200,
                None,
                TemplateViews,
                query=_LIST_QUERY,
            ),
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
                changes_nothing=True,
            ),
            Endpoint(
                "POST",
                f"{one}/variables",
                self.list_draft_variables,
                "send",
                200,
                WordingRequest,
                TemplateVariables,
                query=_APP_QUERY,
                changes_nothing=True,
            ),
            *(
                Endpoint(
                    "POST",
                    f"{one}/{action}",
                    handler,
                    "send",
                    200,
                    returns=TemplateView,
                    query=_APP_QUERY,
                    is_audited=True,
                )
                for action, handler in (
                    ("archive", self.archive_template),
                    ("restore", self.restore_template),
                )
            ),
        ]

    async def list_templates(self, call: Call) -> TemplateViews:
        """The latest version of each shared template, and of each in the key's apps."""
        archived = parameter(call.request.query_params.get("archived", "false"), "archived", bool)
        shown = [
            each
            for each in await self._template_store.latest()
            if (each.app == DEFAULT_APP or call.key.may_use(each.app))
            and bool(each.archived_at) == archived
        ]
        return TemplateViews(await asyncio.to_thread(lambda: list(map(view_of, shown))))

    async def add_template(self, call: Call) -> TemplateView:
        """The same as PUT, with the name in the body."""
        return await self._put(call.body.name, call)

    async def put_template(self, call: Call) -> TemplateView:
        """Store a new version, unless the latest says the same. Old versions stay usable."""
        return await self._put(_name(call), call)

    async def get_template(self, call: Call) -> TemplateView:
        """One version of a template."""
        return await self._view(await self._find(call))

    async def preview_template(self, call: Call) -> Preview:
        """Render a template, or a `draft` of it, for one locale. Nothing is sent or stored."""
        given: PreviewRequest = call.body
        app = self._app(call)
        if given.draft:
            wording = await self._checked(given.draft, app)
        else:
            wording = await self._with_layout((await self._find(call)).wording, app)
        reader = LocaleSettings.default(self.settings).with_reader(given.locale, given.time_zone)
        return await asyncio.to_thread(_preview, wording, given, reader)

    async def list_draft_variables(self, call: Call) -> TemplateVariables:
        """Check a draft of a template, and list the variables that it uses. Nothing is stored."""
        wording = await self._checked(call.body, self._app(call, call.body.app))
        return TemplateVariables(await asyncio.to_thread(wording.variables))

    async def archive_template(self, call: Call) -> TemplateView:
        """Hide a template and refuse new requests that name it. Running campaigns go on."""
        return await self._set_archived(call, time.time())

    async def restore_template(self, call: Call) -> TemplateView:
        """Bring an archived template back. Storing it again does so too."""
        return await self._set_archived(call, None)

    async def _put(self, name: str, call: Call) -> TemplateView:
        app = self._app(call, call.body.app)
        _check_may_write(call.key, app)
        wording = await self._checked(call.body, app)
        if wording.layout == name:
            raise not_a_layout("layout")
        if not is_layout(wording) and await self._is_used_as_layout(name, app):
            raise not_a_layout("html")
        files = files_of(call.body.attachments, wording.attachments)
        await AttachmentStore(self.database).keep(app, files, FOREVER)
        stored = replace(wording, layout_content=None)
        template = await self._template_store.put(name, stored, call.key.name, time.time(), app)
        self._templates.forget(name)
        return await self._view(template)

    async def _set_archived(self, call: Call, at: float | None) -> TemplateView:
        template = await self._find(call)
        _check_may_write(call.key, template.app)
        if at and await self._is_used_as_layout(template.name, template.app):
            raise Problem(409, "layout_in_use", "Other templates have this one as their layout.")
        await self._template_store.set_archived(template.name, template.app, at)
        self._templates.forget(template.name)
        return await self._view(await self._find(call))

    async def _checked(self, given: WordingRequest, app: str) -> TemplateContent:
        """Return a request's template with its layout, or raise `InvalidField`."""
        wording = given.content(app)
        await asyncio.to_thread(check_template, wording, self.settings.channels.get("alimtalk", {}))
        return await self._with_layout(wording, app)

    async def _with_layout(self, wording: TemplateContent, app: str) -> TemplateContent:
        wording = await self._template_store.with_layout(wording, app)
        if wording.layout and not wording.layout_content:
            raise not_a_layout("layout")
        return wording

    async def _is_used_as_layout(self, name: str, app: str) -> bool:
        return any(
            each.wording.layout == name and (app == each.app or DEFAULT_APP in (app, each.app))
            for each in await self._template_store.latest()
            if not each.archived_at
        )

    async def _view(self, template: StoredTemplate) -> TemplateView:
        wording = await self._template_store.with_layout(template.wording, template.app)
        return await asyncio.to_thread(view_of, replace(template, wording=wording))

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


def _preview(wording: TemplateContent, given: PreviewRequest, reader: LocaleSettings) -> Preview:
    draft = draft_of(wording, given.variables, reader, RenderBudget())
    is_approved = bool(wording.texts_for(reader.locale)[0].alimtalk)
    contents = {
        name: channel.render(draft)
        for name, channel in CHANNELS.items()
        if given.channel in (None, name) and (is_approved or not channel.needs_approved_template)
    }
    if not contents:
        raise InvalidField("channel", "needs a template with `alimtalk` ids")
    first = next(iter(contents.values()))
    return Preview(first.title, first.body, contents)
