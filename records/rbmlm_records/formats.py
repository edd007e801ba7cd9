"""What every format of records does, and the two that have one record on each line."""

import abc
import codecs
import contextlib
import dataclasses
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any, ClassVar, NamedTuple

from rbmlm.errors import InputError
from rbmlm.limits import MAX_LINE_BYTES
from rbmlm.text.lines import listed

SKIP_ADVICE = "to leave such records out, pass --skip-bad-lines"

_BLANKS = re.compile(r"[ \t]+")
_KEY = re.compile(r'[\s\ufeff]*[{,]\s*("(?:[^"\\]|\\.)*+")\s*:\s*')
_DECODER = json.JSONDecoder()
Values = Sequence[Sequence[float | None]]  # for each added field, a value for each record


class BrokenRecordError(Exception):
    """One record cannot be read. The message is the cause, without a place."""


class Batch(NamedTuple):
    """A run of records, not yet parsed. It has at least one."""

    places: Sequence[int]  # the line on which each starts, or its row, counted from 1
    records: Any  # a sequence, of whatever its format makes

    def part(self, records: slice) -> "Batch":
        """Return some of the records."""
        return Batch(self.places[records], self.records[records])


@dataclass(kw_only=True)
class Format(abc.ABC):
    """Parses and writes the batches of one file. It holds no file, so workers can have a copy."""

    PLACE: ClassVar[str] = "line"

    name: str  # what errors call the file
    skips_broken: bool = False
    added_fields: tuple[str, ...] = ()  # which `render` adds to each record

    def texts(self, batch: Batch) -> list[str | None]:
        """Return each record's text, which may be empty, or None for one that is skipped."""
        texts: list[str | None] = []
        for place, record in zip(batch.places, self._each(batch.records), strict=True):
            try:
                texts.append(self._text_of(record))
            except UnicodeError:  # the reader has marked bad bytes, so they are to be skipped
                texts.append(None)
            except BrokenRecordError as error:
                if not self.skips_broken:
                    raise InputError(f"{self.where(place)}: {error}; {SKIP_ADVICE}") from None
                texts.append(None)
        return texts

    def where(self, place: int) -> str:
        """Return what a message calls a record."""
        return f"{self.name}, {self.PLACE} {place}"

    @abc.abstractmethod
    def reading(self, field: str) -> "Format":
        """Return a format whose `texts` are those of another field or column, for --group-by."""

    def _check_size(self, record: bytes) -> None:
        if len(record) > MAX_LINE_BYTES:
            raise BrokenRecordError(f"is longer than the limit of {MAX_LINE_BYTES >> 20} MiB")

    def _each(self, records: Any) -> Iterable[Any]:
        return records  # type: ignore[no-any-return]

    @abc.abstractmethod
    def _text_of(self, record: Any) -> str: ...

    @abc.abstractmethod
    def check_output(self, name: str) -> None:
        """Refuse an output's name, or "" for standard output, that promises another format."""

    @abc.abstractmethod
    def render(self, batch: Batch, kept: Sequence[bool], values: Values) -> Any:
        """Return the records that are kept, for `writer`. They get `values` in `added_fields`."""

    @abc.abstractmethod
    def writer(self, file: IO[bytes]) -> contextlib.AbstractContextManager[Callable[[Any], object]]:
        """Start a file like the input, and give a function that takes what `render` returns."""


@dataclass(kw_only=True)
class Lines(Format):
    """Each line is a text, from one of its words on. A record is a line's UTF-8 bytes."""

    mark: bytes = b""  # the file's byte order mark
    encoding: str = "utf-8"
    header: bytes = b""  # whole lines, which stay in front of the records
    first_word: int = 0  # counted from 1, or 0 for the line as it is

    def _text_of(self, record: Any) -> str:
        self._check_size(record)
        text: str = record.decode()
        if not self.first_word:
            return text
        return " ".join(_BLANKS.split(text.strip(" \t\r\ufeff"))[self.first_word - 1 :])

    def check_output(self, name: str) -> None:
        if name.endswith(".parquet"):
            raise InputError(f"{name}: an output has its input's format, which is not Parquet")

    def _raw(self, record: Any) -> bytes:
        return record  # type: ignore[no-any-return]

    def reading(self, field: str) -> Format:
        raise InputError("--group-by needs records: give --field, or --column N or NAME")

    def _with_values(self, record: Any, *values: float | None) -> bytes:
        raise NotImplementedError  # `RecordReader.open` refuses added fields

    def render(self, batch: Batch, kept: Sequence[bool], values: Values) -> bytes:
        records = itertools.compress(batch.records, kept)
        return b"\n".join([*map(self._with_values if values else self._raw, records, *values), b""])

    @contextlib.contextmanager
    def writer(self, file: IO[bytes]) -> Iterator[Callable[[bytes], object]]:
        encode = codecs.getincrementalencoder(self.encoding)().encode
        file.write(self.mark + encode(self.header.decode()))
        yield file.write if self.encoding == "utf-8" else lambda x: file.write(encode(x.decode()))


@dataclass(kw_only=True)
class JsonLines(Lines):
    """Each line is an object, whose text is in `field`; or with `a.b`, in an inner object."""

    field: str

    def _text_of(self, record: bytes) -> str:
        self._check_size(record)
        fields = json_object(record.decode())
        for added in self.added_fields:
            self._check_room(fields, added)
        value = find_field(fields, self.field)[1]
        if not isinstance(value, str | None):
            cause = f"has no field {self.field} that holds text"
            if isinstance(value, dict):
                raise BrokenRecordError(
                    f"{cause}; give --field one of: {listed(value, self.field + '.')}"
                )
            raise BrokenRecordError(f"{cause}; its value must be a string or null")
        text = value or ""  # JSON can spell half a character, which is not text
        return text if text.isascii() else text.encode(errors="replace").decode()

    def _check_room(self, fields: dict[str, Any], added: str) -> None:
        if find_field(fields, added)[0]:
            raise InputError(f"{self.name}: {taken_name(added)}")
        for key in added.split(".")[:-1]:
            if not isinstance(inner := fields.get(key), dict | None):
                raise BrokenRecordError(
                    f"its field {key} is not an object, so it cannot hold {added}"
                )
            fields = inner or {}

    def reading(self, field: str) -> Format:
        return dataclasses.replace(self, field=field, added_fields=())

    def _with_values(self, record: bytes, *values: float | None) -> bytes:
        text = record.decode()
        for name, value in zip(self.added_fields, values, strict=True):
            text = _with_field(text, name.split("."), "null" if value is None else repr(value))
        return text.encode()


def find_field(fields: dict[str, Any], name: str) -> tuple[bool, Any]:
    """Return whether an object has a field, or with `a.b` an inner one; and its value."""
    value: Any = fields
    for key in [name] if name in fields else name.split("."):
        if not (isinstance(value, dict) and key in value):
            return False, None
        value = value[key]
    return True, value


def _with_field(text: str, keys: Sequence[str], value: str) -> str:
    """Insert a field into an object's text, so that the other fields keep their spelling."""
    key, *inner_keys = keys
    if inner_keys and (span := dict(_value_spans(text)).get(key)):
        inner = _with_field("{}" if text[span] == "null" else text[span], inner_keys, value)
        return f"{text[: span.start]}{inner}{text[span.stop :]}"
    start, _, end = text.rpartition("}")
    comma = "" if start.rstrip().endswith("{") else ", "
    inner = _with_field("{}", inner_keys, value) if inner_keys else value
    return f"{start}{comma}{json.dumps(key)}: {inner}}}{end}"


def _value_spans(text: str) -> Iterator[tuple[str, slice]]:
    """Yield each key of a valid JSON object, and where its value stands."""
    end = 0
    while key := _KEY.match(text, end):
        end = _DECODER.raw_decode(text, key.end())[1]
        yield json.loads(key[1]), slice(key.end(), end)


def json_object(line: str) -> dict[str, Any]:
    """Parse a line, or raise BrokenRecordError."""
    try:
        if isinstance(fields := json.loads(line.lstrip("\ufeff")), dict):
            return fields
        cause = "it does not start with {"
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "too large or too deep")
    raise BrokenRecordError(
        f"is not JSON with an object on each line ({cause}), which --field needs"
    )


def taken_name(field: str) -> str:
    """Return why a field cannot be added."""
    return f"already has {field}; choose another name for the field that is added"
