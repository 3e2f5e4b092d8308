"""The API's description in OpenAPI 3.1, drawn from the operations' signatures."""

import inspect
import re
from typing import Any, TypedDict

import msgspec

from moorage import __version__
from moorage.web.api.operations import LARGEST, OPERATIONS, PREFIX, Operation, Parameter, Stream

_JSON = "application/json"

_UNPROMISED = {
    "Spec": ("handed", "stdin", "tool_env", "session", "login", "image", "build"),
    "Needs": ("guest", "module", "sh", "seconds", "lasting"),
    "Setup": ("agent",),
    "ModuleUse": ("part",),
    "Retry": ("tool_env",),
    "JobRow": ("began", "given", "files", "tree", "stdout", "stderr"),
    "JobDetail": ("began", "given", "files", "tree", "stdout", "stderr"),
    "Workspace": ("folder",),
    "Definition": ("tool_env",),
    "Application": ("sources",),
    "NewTasks": ("source",),
}
"""Fields of stable operations that the coordinator sets for itself, that only Moorage's own client can fill
in, or that show how something is stored and have an operation of their own."""


class Error(TypedDict):
    error: str


def _parameter(parameter: Parameter) -> dict[str, Any]:
    schema = msgspec.json.schema(parameter.kind)
    described = {"name": parameter.name, "in": "query", "required": parameter.required, "schema": schema}
    if not parameter.required and parameter.default not in (None, "", LARGEST):
        schema["default"] = parameter.default
    if bounds := parameter.bounds:
        schema |= {"minimum": bounds.least} if bounds.least > -LARGEST else {}
        schema |= {"maximum": bounds.most} if bounds.most < LARGEST else {}
    return described


def _operation(each: Operation, schemas: dict[Any, Any]) -> dict[str, Any]:
    in_path = [
        {"name": n, "in": "path", "required": True, "schema": {"type": "string"}} for n in each.path_names
    ]
    result = {} if each.result is Stream else {"schema": schemas[each.result]}
    described = {
        "operationId": each.name,
        "summary": each.name.replace("_", " ").capitalize(),
        "description": inspect.getdoc(each.function) or "",
        "tags": [each.function.__module__.rpartition(".")[2]],
        "security": [] if each.right == "public" else [{"token": [each.right]}],
        "x-stable": each.stable,
        "parameters": in_path + [_parameter(parameter) for parameter in each.query],
        "responses": {
            "200": {"description": "Done.", "content": {each.media_type: result}},
            "default": {"description": "Not done, and why.", "content": {_JSON: {"schema": schemas[Error]}}},
        },
    }
    if each.body is bytes:
        described["requestBody"] = {"required": True, "content": {"application/octet-stream": {}}}
    elif each.body is not None:
        described["requestBody"] = {"required": True, "content": {_JSON: {"schema": schemas[each.body]}}}
    return described


def description() -> dict[str, Any]:
    used = (kind for each in OPERATIONS.values() for kind in (each.body, each.result))
    kinds = [Error, *(kind for kind in used if kind not in (None, bytes, Stream))]
    roots, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    for name, fields in _UNPROMISED.items():
        for field in fields:
            components[name]["properties"][field]["x-stable"] = False
    schemas = dict(zip(kinds, roots, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for each in OPERATIONS.values():
        path = re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", each.path)
        paths.setdefault(path, {})[each.method.lower()] = _operation(each, schemas)
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Moorage",
            "version": __version__,
            "description": "An operation is promised if its `x-stable` is true, less the fields in which "
            "that is false. The names of schemas are not. Ignore unknown fields.",
        },
        "servers": [{"url": PREFIX}],
        "paths": dict(sorted(paths.items())),
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
