"""The contract's messages as JSON, with the field names of scoring.proto."""

import json
import re
from collections.abc import Iterable
from typing import Any

from google.protobuf import __version__ as protobuf_version
from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor, MethodDescriptor

from rbmlm.errors import InputError, LimitError
from rbmlm_proto.limits import MAX_BATCH_ITEMS
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_server.limits import LARGE_REQUEST

# The closing quote is optional, so that an open string is passed only once.
_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?')
_BASE64 = re.compile(r"[A-Za-z0-9+/_\r\n-]*=?=?\s*")
_QUERY_FIELDS = {"model": "name", "model_hash": "hash"}  # and the fields of `model` that they set
_MAX_CONTAINERS = 100
_MAX_VALUES = 4 * MAX_BATCH_ITEMS + 100  # a request has at most four lists
# This option makes empty fields appear. protobuf renamed it in version 5.
_ALL_FIELDS: dict[str, Any] = {
    "including_default_value_fields"
    if protobuf_version.startswith("4.")
    else "always_print_fields_with_no_presence": True
}


def request_from_json(
    method: MethodDescriptor, body: bytes, query: Iterable[tuple[str, str]]
) -> Any:
    """Return the request that a body and its URL's parameters stand for.

    Raises InputError for any part of either that would otherwise be ignored.
    """
    if len(body) > LARGE_REQUEST:
        _check_value_count(body)
    try:
        fields = json.loads(body or b"{}", object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the body is not JSON in UTF-8: {error}") from None
    if not isinstance(fields, dict):
        raise InputError('the body must be a JSON object, such as {"sentences": ["a man"]}')
    if isinstance(fields.get("model"), str):
        fields["model"] = {"name": fields["model"]}
    _check_base64(fields, method.input_type)
    try:
        request = json_format.ParseDict(fields, getattr(pb, method.input_type.name)())
    except Exception as error:  # protobuf raises many kinds, and the body is its only input
        raise InputError(" ".join(str(error).split())[:500]) from None
    for name, value in query:
        if not hasattr(request, "model"):
            raise InputError("this route takes no parameters")
        _set_model_field(request.model, name, value)
    return request


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = {}
    for name, value in pairs:
        name.encode()  # a lone surrogate raises a ValueError that says so
        if name in fields:
            raise InputError(f"the body has {name[:100]!r} twice")
        fields[name] = value
    return fields


def _check_base64(fields: dict[str, Any], message: Descriptor) -> None:
    """protobuf would skip the characters that are not base64, and score what is left."""
    for name, value in fields.items():
        field: Any = message.fields_by_name.get(name) or message.fields_by_camelcase_name.get(name)
        if field and field.message_type and isinstance(value, dict):
            _check_base64(value, field.message_type)
        elif field and field.type == field.TYPE_BYTES and not _BASE64.fullmatch(str(value)):
            raise InputError(f"{name} takes base64; give plain text as a list, such as `sentences`")


def _set_model_field(model: pb.ModelSpec, name: str, value: str) -> None:
    if name not in _QUERY_FIELDS:
        raise InputError(
            f"the URL has the parameter {name[:100]!r}, but takes only model and model_hash; "
            "give other fields in the body"
        )
    if getattr(model, _QUERY_FIELDS[name]) not in ("", value):
        raise InputError(f"the request gives two different values for {name}")
    setattr(model, _QUERY_FIELDS[name], value.encode(errors="replace").decode())


def _check_value_count(body: bytes) -> None:
    """Refuse too many before they become Python objects."""
    rest, strings = _STRING.subn(b"", body, _MAX_VALUES)
    values = max(strings, rest.count(b","))
    if values >= _MAX_VALUES or rest.count(b"[") + rest.count(b"{") > _MAX_CONTAINERS:
        raise LimitError(f"the body is over the limit of {MAX_BATCH_ITEMS:,} items in a list")


def reply_as_json(reply: Any) -> bytes:
    """Return a reply as a line of JSON. Every field is in it, even an empty one."""
    fields = json_format.MessageToDict(reply, preserving_proto_field_name=True, **_ALL_FIELDS)
    return f"{json.dumps(fields, ensure_ascii=False)}\n".encode()
