"""/v1/users/{user}/preferences: which categories a user wants on which channels."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct

from pabal.categories.catalog import CategoryCatalog, unknown_category
from pabal.categories.fields import CategoryName
from pabal.categories.preference_store import PreferenceStore
from pabal.categories.rules import MAX_CATEGORIES, CategoryDefinition, Choices, in_force
from pabal.domain.messages import Channel, InvalidField
from pabal.framework.http.endpoints import Call, Endpoint
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.infra.request_fields import Label, RequestBody
from pabal.users.api import APP_QUERY, user_of

PreferenceChoices = Annotated[
    dict[CategoryName, dict[Channel, bool]], Meta(max_length=MAX_CATEGORIES)
]


class PreferencesRequest(RequestBody, frozen=True):
    """Replaces all of the user's preferences. A category or channel that is left out is on."""

    categories: PreferenceChoices
    app: Label | None = None


class PreferencesView(Struct):
    """By optional category, whether the user wants each channel. One that is left out is on."""

    categories: Choices


class PreferenceRoutes(RouteGroup):
    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._catalog = wiring.shared(CategoryCatalog)
        self._preferences = PreferenceStore(self.database)

    def endpoints(self) -> list[Endpoint]:
        path, shown = "/v1/users/{user:path}/preferences", PreferencesView
        takes = PreferencesRequest
        return [
            Endpoint(
                "PUT", path, self.put_preferences, "users", 200, takes, shown, query=APP_QUERY
            ),
            Endpoint("GET", path, self.get_preferences, "users", 200, None, shown, query=APP_QUERY),
        ]

    async def put_preferences(self, call: Call) -> PreferencesView:
        """Replace a user's preferences. They apply to queued messages too, within a second."""
        given: PreferencesRequest = call.body
        app, user = self.app_of(call, given.app), user_of(call)
        choices = checked_choices(app, given.categories, await self._catalog.current(app))
        await self._preferences.put(app, user, choices)
        return PreferencesView(choices)

    async def get_preferences(self, call: Call) -> PreferencesView:
        """A user's preferences, which are empty if they have set none."""
        app, user = self.app_of(call), user_of(call)
        choices = await self._preferences.get(app, user)
        return PreferencesView(in_force(choices, await self._catalog.current(app)))


def checked_choices(
    app: str, given: Choices, categories: Mapping[str, CategoryDefinition]
) -> Choices:
    """Return the choices to store. Raises `InvalidField` for one that a user cannot make."""
    for name, by_channel in given.items():
        field = f"categories.{name}"
        if name not in categories:
            raise unknown_category(field, app, name)
        if not (categories[name].optional or all(by_channel.values())):
            raise InvalidField(field, "is not optional, so it cannot be off", "not_optional")
    return in_force(given, categories)
