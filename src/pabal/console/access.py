"""Who may call each API route through the console. A route that is not listed is refused to all."""

from collections.abc import Iterable

from pabal.console.people import Person, Role
from pabal.framework.http.endpoints import Endpoint
from pabal.framework.http.problems import Problem
from pabal.keys.store import ApiKey

_ADMIN: frozenset[Role] = frozenset({"admin"})
_OPERATOR = _ADMIN | frozenset[Role]({"operator"})
_MARKETER = _ADMIN | frozenset[Role]({"marketer"})
_SUPPORT = _ADMIN | frozenset[Role]({"support"})

# Never list a route that reveals a stored secret or yields an admin key, which would outlive the
# session. Creating a key refuses the admin scope here; rotating one would copy it.
ROLES_BY_ROUTE: dict[str, frozenset[Role]] = {
    # Overview
    "GET /v1/alerts": _OPERATOR,
    "GET /v1/carriers": _OPERATOR,
    "GET /v1/lanes": _OPERATOR,
    "GET /v1/stats": _OPERATOR,
    # Messages
    "GET /v1/messages": _OPERATOR | _SUPPORT,
    "GET /v1/messages/export": _OPERATOR | _SUPPORT,
    "GET /v1/messages/{id}": _OPERATOR | _SUPPORT,
    "POST /v1/messages/{id}/cancel": _OPERATOR,
    "POST /v1/messages": _OPERATOR,
    # Users
    "GET /v1/users/{user}": _OPERATOR | _SUPPORT,
    "GET /v1/users/{user}/devices": _OPERATOR | _SUPPORT,
    "GET /v1/users/{user}/preferences": _OPERATOR | _SUPPORT,
    "GET /v1/users/{user}/inbox/count": _OPERATOR | _SUPPORT,
    "GET /v1/consents": _OPERATOR | _SUPPORT,
    "GET /v1/consents/changes": _OPERATOR | _SUPPORT,
    # Campaigns
    "GET /v1/campaigns": _OPERATOR | _MARKETER,
    "GET /v1/campaigns/{id}": _OPERATOR | _MARKETER,
    "GET /v1/campaigns/{id}/export": _OPERATOR | _MARKETER,
    "POST /v1/campaigns/{id}/pause": _OPERATOR | _MARKETER,
    "POST /v1/campaigns/{id}/resume": _OPERATOR | _MARKETER,
    "POST /v1/campaigns/{id}/cancel": _OPERATOR | _MARKETER,
    "POST /v1/campaigns": _MARKETER,
    "PUT /v1/campaigns/{id}/file": _MARKETER,
    "POST /v1/campaigns/{id}/test": _MARKETER,
    "POST /v1/campaigns/{id}/start": _MARKETER,
    "DELETE /v1/campaigns/{id}": _MARKETER,
    # Templates and categories
    "GET /v1/templates": _OPERATOR | _MARKETER,
    "GET /v1/templates/{name}": _OPERATOR | _MARKETER,
    "POST /v1/templates/{name}/preview": _OPERATOR | _MARKETER,
    "POST /v1/templates/{name}/variables": _OPERATOR | _MARKETER,
    "PUT /v1/templates/{name}": _MARKETER,
    "POST /v1/templates/{name}/archive": _MARKETER,
    "POST /v1/templates/{name}/restore": _MARKETER,
    "GET /v1/categories": _OPERATOR | _MARKETER | _SUPPORT,
    # Weights
    "GET /v1/routes": _OPERATOR,
    "GET /v1/routes/{channel}": _OPERATOR,
    "PUT /v1/routes/{channel}": _OPERATOR,
    "DELETE /v1/routes/{channel}": _OPERATOR,
    # Holds
    "GET /v1/holds": _OPERATOR,
    "GET /v1/holds/{id}": _OPERATOR,
    "POST /v1/holds": _OPERATOR,
    "POST /v1/holds/{id}/release": _OPERATOR,
    "POST /v1/holds/{id}/discard": _OPERATOR,
    # Dead letters
    "GET /v1/dead-letters": _OPERATOR,
    "POST /v1/dead-letters/replay": _OPERATOR,
    "POST /v1/dead-letters/discard": _OPERATOR,
    "GET /v1/dead-letters/jobs": _OPERATOR,
    "GET /v1/dead-letters/jobs/{id}": _OPERATOR,
    "POST /v1/dead-letters/jobs/{id}/cancel": _OPERATOR,
    # Callers
    "GET /v1/callers": _OPERATOR,
    "GET /v1/keys": _OPERATOR,
    "GET /v1/usage": _OPERATOR,
    "GET /v1/usage/export": _OPERATOR,
    "POST /v1/keys": _ADMIN,
    "DELETE /v1/keys/{id}": _ADMIN,
    "PUT /v1/budgets/{caller}": _ADMIN,
    "DELETE /v1/budgets/{caller}": _ADMIN,
    "PUT /v1/callers/{name}/share": _ADMIN,
    # Suppressions
    "GET /v1/suppressions": _OPERATOR,
    "POST /v1/suppressions": _OPERATOR,
    "DELETE /v1/suppressions/{id}": _OPERATOR,
    # Audit log
    "GET /v1/audit": _OPERATOR,
}
# These routes exist only under `pabal demo`.
_ROLES_BY_DEMO_ROUTE: dict[str, frozenset[Role]] = {
    "GET /v1/demo/vendors": _ADMIN,
    "PUT /v1/demo/vendors/{name}/fault": _ADMIN,
    "DELETE /v1/demo/vendors/{name}/fault": _ADMIN,
    "GET /v1/demo/phones": _ADMIN,
}


def acting_key(who: ApiKey | Person, endpoint: Endpoint) -> ApiKey:
    """Return the key with which a session calls an endpoint, or raise a 403 `Problem`.

    A person needs one of the route's roles. A key needs the same scope as it does in the API.
    """
    route = route_name(endpoint)
    roles = ROLES_BY_ROUTE.get(route) or _ROLES_BY_DEMO_ROUTE.get(route)
    if roles is None:
        raise Problem(403, "forbidden", "This is not available in the console. Use the API.")
    key = who.key_for(roles) if isinstance(who, Person) else who
    if key is None:
        raise Problem(403, "forbidden", f"This needs the role {' or '.join(sorted(roles))}.")
    endpoint.authorise(key)
    return key


def allowed_routes(who: ApiKey | Person, endpoints: Iterable[Endpoint]) -> list[str]:
    """Return the names of the routes that a session may call, for the pages to follow."""
    return [route_name(endpoint) for endpoint in endpoints if _is_allowed(who, endpoint)]


def route_name(endpoint: Endpoint) -> str:
    """Return the method and the path as OpenAPI writes it, such as `GET /v1/users/{user}`."""
    return f"{endpoint.method} {endpoint.path.replace(':path}', '}')}"


def _is_allowed(who: ApiKey | Person, endpoint: Endpoint) -> bool:
    try:
        acting_key(who, endpoint)
    except Problem:
        return False
    return True
