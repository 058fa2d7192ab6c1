"""Rewrites msgspec's JSON Schemas into forms that client generators read correctly. No I/O.

A rewritten schema allows the same values, but for a union of integers and floats, whose bounds are
merged. Only what a generator makes of it changes.
"""

import json
from typing import Any, get_args

from pabal.domain.messages import Carrier, Channel, DeviceKind, Lane

Json = dict[str, Any]

REFERENCE = "#/components/schemas/{name}"
NAMED_ENUMS: dict[str, Json] = {
    name: {"type": "string", "enum": sorted(get_args(literal))}
    for name, literal in [
        ("Carrier", Carrier),
        ("Channel", Channel),
        ("DeviceKind", DeviceKind),
        ("Lane", Lane),
    ]
}
"""Components that many fields refer to, so that a client has one type for each."""

_NULL = {"type": "null"}
_KINDS = {
    "array": "a list",
    "boolean": "a boolean",
    "integer": "a number",
    "null": "null",
    "number": "a number",
    "string": "a string",
}


def portable(schema: Json) -> Json:
    """Return a schema, and those within it, in forms that generators read correctly."""
    if "anyOf" in schema:
        return _without_default(_union(schema))
    schema = _without_default(schema)
    if "enum" in schema:
        return _typed_enum(schema)
    if "properties" in schema:
        return _struct(schema)
    if schema.get("type") == "object":
        # With no `additionalProperties`, openapi-typescript takes an object to be always empty.
        return schema | {"additionalProperties": portable(schema.get("additionalProperties", {}))}
    if schema.get("type") == "array":
        return schema | {"items": portable(schema.get("items", {}))}
    return schema


def never_null(schema: Json) -> Json:
    """Return a schema without its null, as for a parameter, which is left out instead."""
    if "anyOf" not in schema:
        return schema
    return schema | {"anyOf": [option for option in schema["anyOf"] if option != _NULL]}


def _without_default(schema: Json) -> Json:
    """Move a default to the description: openapi-typescript requires a field that has one."""
    rest = _without(schema, "default")
    if (default := schema.get("default")) in (None, [], {}, ""):
        return rest
    return _described(rest, f"Default: `{json.dumps(default)}`.")


def _struct(schema: Json) -> Json:
    fields = {name: portable(each) for name, each in schema["properties"].items()}
    if schema.get("additionalProperties") is False:
        # This means the same. With the other, openapi-generator takes the object for a map, and
        # makes a class of each nullable field.
        schema = _without(schema, "additionalProperties") | {"unevaluatedProperties": False}
    return schema | {"properties": fields}


def _typed_enum(schema: Json) -> Json:
    """State an enum's type, without which openapi-generator makes an empty class of it."""
    for name, named in NAMED_ENUMS.items():
        if schema["enum"] == named["enum"]:
            return _without(schema, "enum") | {"$ref": REFERENCE.format(name=name)}
    return {"type": "string" if isinstance(schema["enum"][0], str) else "integer"} | schema


def _union(schema: Json) -> Json:
    rest = _without(schema, "anyOf")
    options = [portable(option) for option in _merged(schema["anyOf"]) if option != _NULL]
    null = [_NULL] if _NULL in schema["anyOf"] else []
    if len(options) > 1:
        # openapi-generator makes an empty Kotlin class of an `anyOf` of several types. It ignores
        # a condition that always holds, and so takes any value, while validators still apply it.
        *others, last = map(_kind_of, options + null)
        kinds = f"It is {', '.join(others)} or {last}."
        return _described(rest | {"if": {}, "then": {"anyOf": options + null}}, kinds)
    [only] = options
    if not null:
        return only | rest
    if "$ref" in only or "enum" in only:
        described = {"description": only["description"]} if "description" in only else {}
        return described | rest | {"anyOf": [_without(only, "description"), _NULL]}
    return only | rest | {"type": [only["type"], "null"]}


def _merged(options: list[Json]) -> list[Json]:
    """Join the options that JSON has one type for: several enums, or integers and floats."""
    enums = [option for option in options if "enum" in option]
    numbers = [option for option in options if option.get("type") in ("integer", "number")]
    merged = [option for option in options if option not in enums + numbers]
    if len(enums) > 1:
        enums = [{"enum": sorted(value for option in enums for value in option["enum"])}]
    if len(numbers) > 1:
        bounds = {
            name: widest(option[name] for option in numbers)
            for name, widest in (("minimum", min), ("maximum", max))
            if all(name in option for option in numbers)
        }
        numbers = [{"type": "number", **bounds}]
    return merged + enums + numbers


def _kind_of(schema: Json) -> str:
    if "$ref" in schema:
        return f"one `{schema['$ref'].rpartition('/')[2]}`"
    return _KINDS.get(schema["type"], "an object")


def _described(schema: Json, sentence: str) -> Json:
    return schema | {"description": f"{schema.get('description', '')} {sentence}".lstrip()}


def _without(schema: Json, keyword: str) -> Json:
    return {name: value for name, value in schema.items() if name != keyword}
