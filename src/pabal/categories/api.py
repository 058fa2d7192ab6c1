"""/v1/categories: an app's kinds of message, and their rules."""

from typing import Annotated

from msgspec import Meta, Struct

from pabal.categories.catalog import CategoryCatalog
from pabal.categories.fields import CategoryName
from pabal.categories.rules import MAX_CATEGORIES, CategoryDefinition, DigestWindow, RecipientLimit
from pabal.categories.store import CategoryStore
from pabal.domain.messages import DEFAULT_APP, InvalidField
from pabal.framework.http.endpoints import Call, Endpoint
from pabal.framework.http.problems import Problem
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.infra.request_fields import Label, RequestBody, parameter
from pabal.users.api import APP_QUERY


class CategoryRequest(RequestBody, frozen=True):
    """Replaces the whole category."""

    optional: Annotated[bool, Meta(description="Whether users may turn it off.")] = False
    limit: RecipientLimit | None = None
    digest: DigestWindow | None = None
    app: Label | None = None


class CategoryList(Struct):
    items: list[CategoryDefinition]


class CategoryRoutes(RouteGroup):
    """A key writes its own apps' categories. Only an admin key changes those of `default`."""

    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._catalog = wiring.shared(CategoryCatalog)
        self._categories = CategoryStore(self.database)

    def endpoints(self) -> list[Endpoint]:
        every, one = "/v1/categories", "/v1/categories/{name}"
        return [
            Endpoint(
                "GET", every, self.list_categories, "send", 200, None, CategoryList, query=APP_QUERY
            ),
            Endpoint(
                "GET",
                one,
                self.get_category,
                "send",
                200,
                None,
                CategoryDefinition,
                query=APP_QUERY,
            ),
            Endpoint(
                "PUT",
                one,
                self.put_category,
                "send",
                200,
                CategoryRequest,
                CategoryDefinition,
                query=APP_QUERY,
                is_audited=True,
            ),
            Endpoint(
                "DELETE", one, self.delete_category, "send", 204, query=APP_QUERY, is_audited=True
            ),
        ]

    async def list_categories(self, call: Call) -> CategoryList:
        """An app's categories, by name."""
        by_name = await self._catalog.current(self.app_of(call))
        return CategoryList([by_name[name] for name in sorted(by_name)])

    async def get_category(self, call: Call) -> CategoryDefinition:
        """One category."""
        if category := (await self._catalog.current(self.app_of(call))).get(_name(call)):
            return category
        raise _not_found()

    async def put_category(self, call: Call) -> CategoryDefinition:
        """Add or replace a category. It applies to queued messages too, within a second."""
        given: CategoryRequest = call.body
        app = self._app_to_change(call, given.app)
        category = CategoryDefinition(app, _name(call), given.optional, given.limit, given.digest)
        if not await self._categories.put(category):
            reason = f"the app already has {MAX_CATEGORIES} categories, which is the limit"
            raise InvalidField("name", reason, "too_many_categories")
        await self._catalog.refresh()
        return category

    async def delete_category(self, call: Call) -> None:
        """Delete a category. New messages cannot name it, and queued ones go without its rules."""
        if not await self._categories.delete(self._app_to_change(call), _name(call)):
            raise _not_found()
        await self._catalog.refresh()

    def _app_to_change(self, call: Call, named: str | None = None) -> str:
        app, key = self.app_of(call, named), call.key
        if key.is_test:
            raise Problem(403, "test_key", "A test key cannot change categories, which are real.")
        if not key.is_admin and (app == DEFAULT_APP or key.predates_apps):
            detail = (
                "Only an admin key changes the categories of `default`."
                " Those of another app also take a key that was given that app."
            )
            raise Problem(403, "forbidden", detail, "app")
        return app


def _name(call: Call) -> str:
    return str(parameter(call.request.path_params["name"], "name", CategoryName))


def _not_found() -> Problem:
    return Problem(404, "not_found", "The app has no such category.", "name")
