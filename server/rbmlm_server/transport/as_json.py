"""The contract's messages as JSON, with the field names of scoring.proto."""

import io
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf import __version__ as protobuf_version
from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor, MethodDescriptor

from rbmlm.errors import InputError, LimitError
from rbmlm_proto.limits import MAX_BATCH_ITEMS
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_server.limits import LARGE_REQUEST, reply_too_large

# The closing quote is optional, so that an open string is passed only once.
_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?')
_BASE64 = re.compile(r"[A-Za-z0-9+/_\r\n-]*=?=?\s*")
_QUERY_FIELDS = {"model": "name", "model_hash": "hash"}  # and the fields of `model` that they set
_TEXT_LISTS = ("sentences", "ngrams", "texts", "sources", "alignments")
_MAX_CONTAINERS = 100
_PART_BYTES, _PART_ITEMS = 1024, 4096  # of a reply, which are converted at once
_BYTES_PER_STRING = 100
_dumps = json.JSONEncoder(ensure_ascii=False).encode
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
    # ParseDict would take as long over each sentence as the model does.
    texts = {x: fields.pop(x) for x in _TEXT_LISTS if _is_text_list(fields, x, method.input_type)}
    try:
        request = json_format.ParseDict(fields, getattr(pb, method.input_type.name)(**texts))
    except Exception as error:  # protobuf raises many kinds, and the body is its only input
        raise InputError(" ".join(str(error).split())[:500]) from None
    for name, value in query:
        if not hasattr(request, "model"):
            raise InputError("this route takes no parameters")
        _set_model_field(request.model, name, value)
    return request


def _is_text_list(fields: dict[str, Any], name: str, message: Descriptor) -> bool:
    is_list = name in message.fields_by_name and isinstance(fields.get(name), list)
    return is_list and set(map(type, fields[name])) == {str}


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
    rest, strings = body, body.count(b'"') // 2
    if _has_too_many(rest, strings):  # unless the text in its strings was counted
        rest, strings = _STRING.subn(b"", body, _MAX_VALUES)
    if _has_too_many(rest, strings):
        raise LimitError(f"the body is over the limit of {MAX_BATCH_ITEMS:,} items in a list")


def _has_too_many(text: bytes, strings: int) -> bool:
    containers = text.count(b"[") + text.count(b"{")
    return max(strings, text.count(b",")) >= _MAX_VALUES or containers > _MAX_CONTAINERS


def parsing_memory(body: bytes) -> int:
    """Estimate what a body's strings take as Python objects, however short they are."""
    return _BYTES_PER_STRING * (body.count(b'"') // 2)


def reply_as_json(reply: Any, limit: int) -> bytes:
    """Return a reply as a line of JSON, of at most `limit` bytes. Even an empty field is in it."""
    content = io.BytesIO()
    for piece in _json_pieces(reply):
        content.write(piece.encode())
        if content.tell() >= limit:
            raise reply_too_large(limit)
    content.write(b"\n")
    return content.getvalue()


def _json_pieces(message: Any) -> Iterator[str]:
    """Convert a large message in parts. As Python objects it takes many times its size, and
    `json` would hold the GIL for all of it."""
    if message.ByteSize() <= _PART_BYTES:
        yield _dumps(_as_dict(message))
        return
    fields = {field.name: value for field, value in message.ListFields()}
    lists = {name: value for name, value in fields.items() if hasattr(value, "extend")}
    others = type(message)(**{name: fields[name] for name in fields.keys() - lists.keys()})
    for at, (name, value) in enumerate(_as_dict(others).items()):
        yield f"{', ' if at else '{'}{_dumps(name)}: "
        yield from (
            _list_pieces(type(message), name, lists[name]) if name in lists else [_dumps(value)]
        )
    yield "}"


def _list_pieces(kind: Any, name: str, items: Any) -> Iterator[str]:
    for start in range(0, len(items), _PART_ITEMS):
        yield ", " if start else "["
        part = items[start : start + _PART_ITEMS]
        field = kind.DESCRIPTOR.fields_by_name[name]
        if field.type in (field.TYPE_DOUBLE, field.TYPE_UINT32) and math.isfinite(sum(part)):
            yield _dumps(part)[1:-1]  # as protobuf writes them, but several times faster
        elif field.message_type:
            for at, item in enumerate(part):
                yield from itertools.chain([", "] if at else [], _json_pieces(item))
        else:
            yield _dumps(_as_dict(kind(**{name: part}))[name])[1:-1]
    yield "]"


def _as_dict(message: Any) -> dict[str, Any]:
    return json_format.MessageToDict(message, preserving_proto_field_name=True, **_ALL_FIELDS)
