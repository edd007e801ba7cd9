"""The routes of HTTP, and their OpenAPI description, which is derived from the contract."""

import functools
import importlib.resources
import re
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

import rbmlm
from rbmlm_server.transport.rpc import METHODS

ROUTES = [
    ("POST", "/v1/score", "Score"),
    ("POST", "/v1/perplexity", "ScoreDocuments"),
    ("POST", "/v1/score-ngrams", "ScoreNgrams"),
    ("POST", "/v1/predict", "Predict"),
    ("GET", "/v1/info", "GetModelInfo"),
    ("POST", "/v1/info", "GetModelInfo"),
    ("GET", "/v1/models", "ListModels"),
]

_TEXT = {"type": "string"}
_SCALARS: dict[int, dict[str, Any]] = {
    FieldDescriptor.TYPE_STRING: _TEXT,
    FieldDescriptor.TYPE_BYTES: {**_TEXT, "format": "byte"},
    FieldDescriptor.TYPE_BOOL: {"type": "boolean"},
    FieldDescriptor.TYPE_DOUBLE: {"type": "number"},
    FieldDescriptor.TYPE_UINT32: {"type": "integer", "minimum": 0},
    FieldDescriptor.TYPE_UINT64: {**_TEXT, "format": "uint64"},
}
_ERROR = {"type": "object", "properties": {"error": _TEXT, "code": _TEXT}}
_COMMENTED = re.compile(r"((?:^ *//.*\n)+) *(.*)", re.MULTILINE)


@functools.cache
def description() -> dict[str, Any]:
    """Return the OpenAPI document."""
    paths: dict[str, Any] = {}
    schemas: dict[str, Any] = {}
    for verb, path, name in ROUTES:
        method = METHODS[name]
        operation: dict[str, Any] = {
            "operationId": f"{verb.lower()}{name}",
            "summary": _declarations()[name][0],
            "responses": {
                "200": {
                    "description": "The reply.",
                    **_json(_reference(method.output_type, schemas)),
                },
                "default": {"description": "An error, with its cause.", **_json(_ERROR)},
            },
        }
        if "model" in method.input_type.fields_by_name:
            parameters = "model", "model_hash"
            operation["parameters"] = [
                {"name": x, "in": "query", "schema": _TEXT} for x in parameters
            ]
        if verb == "POST":
            operation["requestBody"] = _json(_reference(method.input_type, schemas))
        paths.setdefault(path, {})[verb.lower()] = operation
    health = {"200": {"description": "Serving."}, "503": {"description": "Stopping."}}
    paths["/health"] = {"get": {"operationId": "getHealth", "responses": health, "security": []}}
    schemas["ModelSpec"] = {"oneOf": [{**_TEXT, "description": "A name."}, schemas["ModelSpec"]]}
    token = {"type": "http", "scheme": "bearer"}
    return {
        "openapi": "3.0.3",
        "info": {"title": "rbmlm", "version": rbmlm.__version__},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"token": token}},
        "security": [{}, {"token": []}],
    }


def _json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}


def _reference(message: Any, schemas: dict[str, Any]) -> dict[str, Any]:
    """Add a message's schema, and those of its fields, to `schemas`."""
    properties = {}
    for field in message.fields:
        comment, is_list = _declarations()[f"{message.name}.{field.name}"]
        inner = field.message_type and {"allOf": [_reference(field.message_type, schemas)]}
        one = inner or _SCALARS[field.type]
        kind = {"type": "array", "items": one} if is_list else one
        properties[field.name] = {**kind, "description": comment}
    about = _declarations()[message.name][0]
    schemas[message.name] = {"type": "object", "description": about, "properties": properties}
    return {"$ref": f"#/components/schemas/{message.name}"}


@functools.cache
def _declarations() -> dict[str, tuple[str, bool]]:
    """Return the comment on each call, message and `Message.field`, and whether it is a list.

    The generated code has no comments, so they are read from the contract itself.
    """
    contract = importlib.resources.files("rbmlm_proto.v1").joinpath("scoring.proto")
    found, message = {}, ""
    for comment, line in _COMMENTED.findall(contract.read_text("utf-8")):
        words = re.findall(r"\w+", line.partition("=")[0])
        if words[:1] == ["message"]:
            message = words[1]
        if len(words) > 1:
            name = words[1] if words[0] in ("message", "rpc") else f"{message}.{words[-1]}"
            found[name] = " ".join(comment.replace("//", "").split()), words[0] == "repeated"
    return found
