"""Builds the OpenAPI document from the endpoints' declarations."""

import inspect
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec

from pabal.framework.http import problems
from pabal.framework.http.endpoints import Endpoint
from pabal.framework.http.portable_schemas import NAMED_ENUMS, REFERENCE, Json, never_null, portable
from pabal.infra.problem_body import ProblemBody
from pabal.infra.request_fields import Parameter


def openapi(endpoints: Sequence[Endpoint], for_users: bool = False) -> Json:
    """Return the OpenAPI 3.1 document of endpoints that take an API key, or else a user token."""
    scheme = "user_token" if for_users else "key"
    shapes: list[Any] = [
        ProblemBody,
        *(shape for e in endpoints for shape in (e.takes, e.returns) if shape),
    ]
    shapes += [each.shape for endpoint in endpoints for each in _parameters(endpoint).values()]
    references, components = msgspec.json.schema_components(shapes, ref_template=REFERENCE)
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
            "schemas": {name: portable(each) for name, each in components.items()} | NAMED_ENUMS,
            "securitySchemes": {scheme: {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(endpoint: Endpoint, schemas: dict[Any, Json]) -> Json:
    def content(shape: type, media_type: str = "application/json") -> Json:
        return {"content": {media_type: {"schema": schemas[shape]}}}

    success = {"description": "Success", **(content(endpoint.returns) if endpoint.returns else {})}
    if endpoint.media_type:
        success |= _raw(endpoint.media_type)
    failure = {"description": "An error", **content(ProblemBody, problems.MEDIA_TYPE)}
    operation: Json = {
        "operationId": endpoint.handler.__name__,
        "tags": [endpoint.path.split("/")[2]],
        "description": inspect.getdoc(endpoint.handler),
        "parameters": [
            {
                "name": name,
                "in": place,
                "required": place == "path",
                "description": each.description,
                "schema": portable(never_null(schemas[each.shape])),
            }
            for (place, name), each in _parameters(endpoint).items()
        ],
        "responses": {str(endpoint.status): success, "4XX": failure, "503": failure},
    }
    if endpoint.takes:
        operation["requestBody"] = {"required": True, **content(endpoint.takes)}
    if endpoint.upload:
        operation["requestBody"] = {"required": True, **_raw(endpoint.upload)}
    return operation


def _raw(media_type: str) -> Json:
    return {"content": {media_type: {"schema": {"type": "string", "format": "binary"}}}}


def _parameters(endpoint: Endpoint) -> dict[tuple[str, str], Parameter]:
    """Return an endpoint's parameters, by their place and name."""
    in_path = {n: endpoint.in_path.get(n, "") for n in re.findall(r"{(\w+)", endpoint.path)}
    places = {"path": in_path, "header": endpoint.headers, "query": endpoint.query}
    return {
        (place, name): Parameter(str, each) if isinstance(each, str) else each
        for place, parameters in places.items()
        for name, each in parameters.items()
    }
