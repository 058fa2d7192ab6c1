"""Builds the OpenAPI document from the endpoints' declarations."""

import inspect
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from pabal.framework.http import problems
from pabal.framework.http.endpoints import Endpoint
from pabal.infra.problem_body import ProblemBody

Json = dict[str, Any]


def openapi(endpoints: Sequence[Endpoint], for_users: bool = False) -> Json:
    """Return the OpenAPI 3.1 document of endpoints that take an API key, or else a user token."""
    scheme = "user_token" if for_users else "key"
    shapes = [ProblemBody, *(shape for e in endpoints for shape in (e.takes, e.returns) if shape)]
    references, components = msgspec.json.schema_components(
        shapes, ref_template="#/components/schemas/{name}"
    )
    schemas = dict(zip(shapes, references, strict=True))
    paths: dict[str, Json] = {}
    for endpoint in endpoints:
        path = endpoint.path.replace(":path}", "}")
        security = {"security": [{scheme: [] if for_users else [endpoint.scope]}]}
        operation = _operation(endpoint, schemas) | security
        paths.setdefault(path, {})[endpoint.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "Pabal", "version": version("pabal")},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {scheme: {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(endpoint: Endpoint, schemas: dict[type, Json]) -> Json:
    def content(shape: type, media_type: str = "application/json") -> Json:
        return {"content": {media_type: {"schema": schemas[shape]}}}

    success = {"description": "Success", **(content(endpoint.returns) if endpoint.returns else {})}
    if endpoint.media_type:
        success |= _raw(endpoint.media_type)
    failure = {"description": "An error", **content(ProblemBody, problems.MEDIA_TYPE)}
    operation: Json = {
        "operationId": endpoint.handler.__name__,
        "description": inspect.getdoc(endpoint.handler),
        "parameters": _parameters(endpoint),
        "responses": {str(endpoint.status): success, "4XX": failure, "503": failure},
    }
    if endpoint.takes:
        operation["requestBody"] = {"required": True, **content(endpoint.takes)}
    if endpoint.upload:
        operation["requestBody"] = {"required": True, **_raw(endpoint.upload)}
    return operation


def _raw(media_type: str) -> Json:
    return {"content": {media_type: {"schema": {"type": "string", "format": "binary"}}}}


def _parameters(endpoint: Endpoint) -> list[Json]:
    in_path = dict.fromkeys(re.findall(r"{(\w+)", endpoint.path), "")
    places = {"path": in_path, "header": endpoint.headers, "query": endpoint.query}
    return [
        {
            "name": name,
            "in": place,
            "required": place == "path",
            "description": description,
            "schema": {"type": "string"},
        }
        for place, parameters in places.items()
        for name, description in parameters.items()
    ]
