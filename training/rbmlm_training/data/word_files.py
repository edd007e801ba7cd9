"""Users' class files and word lists."""

import dataclasses
import logging
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from rbmlm.errors import InputError
from rbmlm.files import PathLike, text_output
from rbmlm.limits import NOT_WORDS, RESERVED_WORDS, UNK
from rbmlm.text.reader import read_blocks
from rbmlm.text.settings import TextSettings
from rbmlm.text.streams import source_name
from rbmlm.text.subwords import subwords_among
from rbmlm.text.units import WORD_START
from rbmlm.text.unknown_marks import BARE_MARK, MARKS, is_unknown_mark

_logger = logging.getLogger("rbmlm")

_FIELD = re.compile(r"[^ \t\r]+")
_NUMBER = re.compile(r"-?[0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?")
_COLUMN_NAME = re.compile(
    r"#?(?:(?:word|token|class|cluster|bit|bitstring|path|count|freq|frequency|id|label|tag)"
    r"e?s?_?)+",
    re.I,
)
_MAX_HEADER_LINES = 10


class _Line(NamedTuple):
    number: int
    fields: list[str]  # as they are written
    words: list[str]  # in the model's Unicode form, but with their case and digits


def _read_lines(path: PathLike, settings: TextSettings, encoding: str) -> list[_Line]:
    content = b"".join(read_blocks(path, encoding))
    normalized = dataclasses.replace(settings.unfolded, tokenize=None).normalize(content)
    written, spelled = (text.decode().split("\n") for text in (content, normalized))
    lines = (
        _Line(number, _FIELD.findall(line.replace("\ufeff", "")), _FIELD.findall(words))
        for number, (line, words) in enumerate(zip(written, spelled, strict=True), 1)
    )
    return [line for line in lines if line.words]


def marks_among(words: Collection[str], settings: TextSettings) -> set[str]:
    """Return those words of a vocabulary, other than `<unk>`, that mark an unknown word."""
    marks = set(filter(is_unknown_mark, words))
    if settings.has_whole_words and not settings.keep_tokens:  # or they were replaced before this
        marks.update(filter(words.__contains__, map(settings.fold, MARKS)))
    if not settings.has_whole_words or subwords_among(set(words) - marks):
        marks -= {BARE_MARK, BARE_MARK.lower(), WORD_START + BARE_MARK}
    # NFKC turns SentencePiece's mark into this.
    if settings.unicode_form == "NFKC" and "??" in words:
        marks.add("??")
    return marks - {RESERVED_WORDS[UNK]}


def _names_columns(line: _Line) -> bool:
    names = line.fields[line.fields[0] == "#" :]
    return len(names) > 1 and all(map(_COLUMN_NAME.fullmatch, names))


def _without_header(path: PathLike, lines: list[_Line], size: int) -> list[_Line]:
    if size:
        last = lines[size - 1].number
        _logger.info("%s: skipped a header, to line %d", source_name(path), last)
    return lines[size:]


def read_word_list(path: PathLike, settings: TextSettings, encoding: str) -> dict[str, None]:
    """Read an ordered set: words between any blanks, or lines of a word and its count."""
    words = dict.fromkeys(map(settings.fold, _listed_words(path, settings, encoding)))
    marks = marks_among(words, settings)
    return dict.fromkeys(word for word in words if word not in marks)


def _listed_words(path: PathLike, settings: TextSettings, encoding: str) -> list[str]:
    if not (lines := _read_lines(path, settings, encoding)):
        raise InputError(f"{source_name(path)}: the word list is empty")
    header = int(_names_columns(lines[0]))  # in a list with no counts, those names are words
    longer = [line for line in lines[header:] if len(line.fields) > 1]
    for column, form in enumerate(("word count", "count word")):
        misfits = [
            line
            for line in longer
            if len(line.fields) > 2 or not _NUMBER.fullmatch(line.fields[1 - column])
        ]
        if 2 * len(misfits) < len(longer):
            for line in misfits:
                raise InputError(
                    f"{source_name(path)}, line {line.number}: expected `{form}`, as on most lines"
                )
            return [line.words[-column] for line in _without_header(path, lines, header)]
    return [word for line in lines for word in line.words]


@dataclass
class ClassFile:
    """The class of each spelling in a class file, before `The` and `the` become one word."""

    settings: TextSettings
    labels: dict[str, str]
    counts: Counter[str]  # from the file, if it holds Brown clusters

    @classmethod
    def read(cls, path: PathLike, settings: TextSettings, encoding: str) -> "ClassFile":
        """Read `word class` lines (mkcls, word2vec), or `bits word count` (Brown clusters)."""
        lines = _read_lines(path, settings, encoding)
        brown = sum(_is_brown(line.fields) for line in lines)
        width = 3 if brown > sum(len(line.fields) == 2 for line in lines) else 2
        lines = _without_header(path, lines, _header_size(lines, width))
        _check_entries(path, lines, width)
        word, label = (1, 0) if width == 3 else (0, 1)
        marks = marks_among({settings.fold(line.words[word]) for line in lines}, settings)
        not_words = NOT_WORDS | marks
        read = cls(settings, {}, Counter())
        as_written: dict[str, str] = {}
        for number, fields, words in lines:
            location = f"{source_name(path)}, line {number}"
            if as_written.setdefault(fields[word], fields[label]) != fields[label]:
                raise InputError(
                    f"{location}: {fields[word]!r} is already in class {as_written[fields[word]]}"
                )
            if settings.fold(words[word]) not in not_words:
                read.labels.setdefault(words[word], fields[label])
                read.counts[words[word]] += int(float(fields[2])) if width == 3 else 0
        if not read.labels:
            raise InputError(f"{source_name(path)}: the class file is empty")
        return read

    def needs_counts(self) -> bool:
        """Say whether two spellings of one word are in different classes."""
        classes = self.classes(Counter())
        return any(classes[self.settings.fold(each)] != own for each, own in self.labels.items())

    def classes(self, corpus_counts: Counter[str]) -> dict[str, str]:
        """Return each word's class: that of its commonest spelling, or else of the word itself."""
        spellings: dict[str, list[str]] = {}
        for spelling in self.labels:
            spellings.setdefault(self.settings.fold(spelling), []).append(spelling)
        return {
            word: self.labels[max(own, key=lambda s: (corpus_counts[s], self.counts[s], s == word))]
            for word, own in spellings.items()
        }


def _is_brown(fields: list[str]) -> bool:
    return len(fields) == 3 and not fields[0].strip("01") and fields[2].isdecimal()


def _label(fields: list[str]) -> str:
    return fields[0] if _is_brown(fields) else fields[-1]


def _header_size(lines: list[_Line], width: int) -> int:
    """Count the leading lines that are a header: not entries of `width` fields, even mistyped."""
    for size, line in enumerate(lines[:_MAX_HEADER_LINES]):
        rest = [each for each in lines[size + 1 :] if len(each.fields) == width]
        labels = {_label(each.fields) for each in rest}
        # A mistyped entry has gained a field at most, or has been joined to another.
        is_long = len(line.fields) > width + (line.fields[0] != "#")
        is_comment = is_long and labels.isdisjoint(line.fields)
        is_totals = line.fields in ([str(len(rest))], [str(len(rest)), str(len(labels))])
        is_names = _names_columns(line) and labels.isdisjoint(line.fields)
        if not (rest and (is_comment or is_totals or is_names)):
            return size
    return 0


def _check_entries(path: PathLike, lines: list[_Line], width: int) -> None:
    """Refuse the first line that is unlike the others."""
    labels = Counter(_label(line.fields) for line in lines)
    numbered = sum(count for label, count in labels.items() if _NUMBER.fullmatch(label))
    for line in lines:
        label = _label(line.fields)
        if not (len(line.fields) == len(line.words) == width == 2 + _is_brown(line.fields)):
            cause = (
                "expected `word class` on every line (mkcls, word2vec), "
                "or `bits word count` on every line (Brown clusters)"
            )
        elif 2 * numbered >= len(lines) and labels[label] == 1 and not _NUMBER.fullmatch(label):
            cause = f"the class {label!r} is not a number, as the others are, and has no other word"
        else:
            continue
        remedy = "correct it" + (", or delete it if it is a header" if line is lines[0] else "")
        raise InputError(f"{source_name(path)}, line {line.number}: {cause}; {remedy}")


def write_class_file(classes: Mapping[str, int], path: PathLike) -> None:
    """Write word, tab, class, sorted by word."""
    with text_output(path) as file:
        file.writelines(f"{word}\t{classes[word]}\n".encode() for word in sorted(classes))
