"""Describe the HTTP routes for OpenAPI, from the contract's descriptor with its comments.

`generate.sh` runs this. The server takes its routes from the result.
"""

import json
import sys
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorSet

ROUTES = [
    ("POST", "/v1/score", "Score"),
    ("POST", "/v1/perplexity", "ScoreDocuments"),
    ("POST", "/v1/score-ngrams", "ScoreNgrams"),
    ("POST", "/v1/predict", "Predict"),
    ("GET", "/v1/info", "GetModelInfo"),
    ("POST", "/v1/info", "GetModelInfo"),
    ("GET", "/v1/models", "ListModels"),
]

_MESSAGES, _SERVICES = 4, 6  # their fields in a file's descriptor; 2 is that of their own parts
_TEXT = {"type": "string"}
_SCALARS: dict[int, dict[str, Any]] = {
    Field.TYPE_STRING: _TEXT,
    Field.TYPE_BYTES: {**_TEXT, "format": "byte"},
    Field.TYPE_BOOL: {"type": "boolean"},
    Field.TYPE_DOUBLE: {"type": "number"},
    Field.TYPE_UINT32: {"type": "integer", "minimum": 0},
    Field.TYPE_UINT64: {**_TEXT, "format": "uint64"},
}
_ERROR = {"type": "object", "properties": {"error": _TEXT, "code": _TEXT}}


def description(contract: Any) -> dict[str, Any]:
    """Return the OpenAPI document, without the version."""
    comments = {
        tuple(place.path): " ".join(place.leading_comments.split())
        for place in contract.source_code_info.location
    }
    messages = {each.name: (at, each) for at, each in enumerate(contract.message_type)}
    methods = {each.name: (at, each) for at, each in enumerate(contract.service[0].method)}

    def reference(full_name: str) -> dict[str, Any]:
        """Add a message's schema, and those of its fields, to `schemas`."""
        (at, message), properties = messages[name := full_name.rpartition(".")[2]], {}
        for number, field in enumerate(message.field):
            one = (
                {"allOf": [reference(field.type_name)]} if field.type_name else _SCALARS[field.type]
            )
            kind = {"type": "array", "items": one} if field.label == Field.LABEL_REPEATED else one
            properties[field.name] = {**kind, "description": comments[_MESSAGES, at, 2, number]}
        about = comments[_MESSAGES, at]
        schemas[name] = {"type": "object", "description": about, "properties": properties}
        return {"$ref": f"#/components/schemas/{name}"}

    paths: dict[str, Any] = {}
    schemas: dict[str, Any] = {}
    for verb, path, name in ROUTES:
        at, method = methods[name]
        operation: dict[str, Any] = {
            "operationId": f"{verb.lower()}{name}",
            "summary": comments[_SERVICES, 0, 2, at],
            "responses": {
                "200": {"description": "The reply.", **_json(reference(method.output_type))},
                "default": {"description": "An error, with its cause.", **_json(_ERROR)},
            },
        }
        if "model" in [
            each.name for each in messages[method.input_type.rpartition(".")[2]][1].field
        ]:
            parameters = "model", "model_hash"
            operation["parameters"] = [
                {"name": x, "in": "query", "schema": _TEXT} for x in parameters
            ]
        if verb == "POST":
            operation["requestBody"] = _json(reference(method.input_type))
        paths.setdefault(path, {})[verb.lower()] = operation
    health = {"200": {"description": "Serving."}, "503": {"description": "Stopping."}}
    paths["/health"] = {"get": {"operationId": "getHealth", "responses": health, "security": []}}
    schemas["ModelSpec"] = {"oneOf": [{**_TEXT, "description": "A name."}, schemas["ModelSpec"]]}
    token = {"type": "http", "scheme": "bearer"}
    return {
        "openapi": "3.0.3",
        "info": {"title": "rbmlm"},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"token": token}},
        "security": [{}, {"token": []}],
    }


def _json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}


if __name__ == "__main__":
    (file,) = FileDescriptorSet.FromString(Path(sys.argv[1]).read_bytes()).file
    print(json.dumps(description(file), indent=1))
