"""The files that a run reads, and their content. Several models can be trained from one reading."""

import dataclasses
import functools
import json
import os
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from rbmlm.arrays import Ints
from rbmlm.cores import usable_cores
from rbmlm.errors import InputError
from rbmlm.files import PathLike, check_output
from rbmlm.text.reader import BLOCK_BYTES
from rbmlm.text.settings import TextSettings
from rbmlm.text.streams import check_readable, read_chunks
from rbmlm_training.data.corpus_files import CorpusFormat
from rbmlm_training.data.languages import with_language_rules
from rbmlm_training.data.numbering import (
    NumberedText,
    Reading,
    copy_text,
    corpus_repeats,
    number_text,
)
from rbmlm_training.data.parallel.matching import check_line_counts
from rbmlm_training.data.vocabulary import count_words, factor_spellings
from rbmlm_training.data.word_files import ClassFile, read_word_list

Paths: TypeAlias = PathLike | Sequence[PathLike]
Reader: TypeAlias = Callable[[Sequence[PathLike], PathLike | None, Reading], NumberedText]


def as_paths(paths: Paths | None) -> list[PathLike]:
    """Return none, one or several paths as a list."""
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths or ())


@dataclass(frozen=True, kw_only=True)
class InputFiles:
    """The arguments of `train` that name its input, and say how to read it."""

    corpus: Sequence[PathLike]
    corpus_weights: Sequence[float] | None = None
    valid: PathLike | None = None
    class_files: Sequence[PathLike] = ()
    vocab: PathLike | None = None
    source: Sequence[PathLike] = ()  # one for each corpus, or none
    valid_source: PathLike | None = None
    alignments: Sequence[PathLike] = ()  # one for each corpus, or none
    source_language: str | None = None
    field: str | None = None
    column: int | str | None = None
    source_field: str | None = None  # with neither, the source is read like the corpus
    source_column: int | str | None = None
    delimiter: str | None = None
    header: bool | None = None
    as_is: bool = False
    skip_bad_lines: bool = False
    skip_bad_bytes: bool = False
    encoding: str = "utf-8"

    @classmethod
    def among(
        cls, settings: Mapping[str, Any], **arguments: Any
    ) -> tuple["InputFiles", dict[str, Any]]:
        """Split keyword arguments into the input files and the remaining settings."""
        others = {**settings, **arguments}
        given = {each.name: others.pop(each.name, each.default) for each in dataclasses.fields(cls)}
        for name in ("corpus", "class_files", "source", "alignments"):
            given[name] = as_paths(given[name])
        return cls(**given), others

    @property
    def format(self) -> CorpusFormat:
        """What the corpus and the validation text hold."""
        return self._format(self.field, self.column)

    @property
    def source_format(self) -> CorpusFormat:
        """What their sources hold."""
        own = self._format(self.source_field, self.source_column)
        return own if own.part else self.format

    def _format(self, field: str | None, column: int | str | None) -> CorpusFormat:
        flags = self.skip_bad_lines, self.as_is, self.delimiter, self.header
        return CorpusFormat(field, column, self.encoding, *flags)

    def reading(
        self, text: TextSettings, threads: int | None, work_dir: PathLike | None, progress: bool
    ) -> Reading:
        """Return how to read the corpus and the validation text."""
        return Reading(
            text,
            self.encoding,
            threads or usable_cores(),
            work_dir,
            progress,
            repeats=corpus_repeats(self.corpus, self.corpus_weights),
            skip_bad_bytes=self.skip_bad_bytes,
            format=self.format,
        )

    @property
    def paths(self) -> list[PathLike]:
        """All of the files."""
        paths = [*self.corpus, self.valid, self.vocab, *self.class_files]
        return list(filter(None, [*paths, *self.source, self.valid_source, *self.alignments]))

    def check(self, outputs: Sequence[PathLike | None]) -> None:
        """Refuse unreadable inputs and unusable outputs now, and not after hours of training."""
        self._check_source()
        corpus_repeats(self.corpus, self.corpus_weights)
        for path in self.paths:
            check_readable(path)
        if self.paths.count("-") > 1:
            raise InputError("only one of the input files can be standard input")
        written = [path for path in outputs if path]
        if len({os.path.realpath(path) for path in written}) < len(written):
            raise InputError(
                "the model, its checkpoint, the log and the plot need different file names"
            )
        for path in written:
            check_output(path, self.paths)

    def _check_source(self) -> None:
        is_read_alike = self.source_format == self.format
        if not self.source:
            if not is_read_alike:
                raise InputError("--source-field and --source-column go with --source")
            if self.alignments or self.valid_source or self.source_language:
                raise InputError(
                    "--alignments, --valid-source and --source-language go with --source"
                )
            return
        for name, paths in (("--source", self.source), ("--alignments", self.alignments)):
            if paths and len(paths) != len(self.corpus):
                raise InputError(
                    f"give {name} once for each corpus: there are {len(self.corpus)} corpora, and "
                    f"it names {len(paths)}"
                )
        if self.format.part and is_read_alike and list(self.source) == list(self.corpus):
            raise InputError(
                "--source is the corpus itself; say where its text is, with --source-field or "
                "--source-column"
            )
        if bool(self.valid) != bool(self.valid_source):
            raise InputError("with --source, --valid and --valid-source go together")
        if any(path == "-" or Path(path).is_fifo() for path in self.alignments):
            raise InputError("--alignments is read twice, so it must be a file, and not a pipe")

    def source_settings(self, text: TextSettings) -> TextSettings:
        """Return the source's text settings: the target's, in its own language, with one factor."""
        if bool(text.tokenize) != bool(self.source_language) and (
            text.tokenize or not text.lowercase
        ):
            raise InputError("with --source, --tokenize and --source-language go together")
        own = {
            name: value
            for name, value in text.to_json().items()
            if name not in ("turkic_case", "keep_tokens")
        }
        own |= {"language": self.source_language, "factors": (0,) if text.factors else ()}
        if text.tokenize:
            own |= {"tokenize": self.source_language, "keep_tokens": text.keep_tokens}
        return TextSettings(**with_language_rules(own, "--source-language"))


@dataclass
class Side:
    """The text of the source or the target language."""

    text: TextSettings
    numbered: NumberedText
    spellings: list[list[str]]  # for each factor, the word in each distinct token
    counts: list[Counter[str]]  # for each factor

    @classmethod
    def of(cls, numbered: NumberedText, text: TextSettings) -> "Side":
        """Count each factor's words."""
        spellings = factor_spellings(numbered, text)
        return cls(
            text, numbered, spellings, [count_words(each, numbered, text) for each in spellings]
        )

    def copy(self, work_dir: PathLike | None) -> "Side":
        """Return a copy whose tokens can be rewritten without changing these."""
        return dataclasses.replace(self, numbered=copy_text(self.numbered, work_dir))


@dataclass
class Inputs:
    """The content of all the input files."""

    files: InputFiles
    reading: Reading
    target: Side
    source: Side | None
    listed: Collection[str] | None  # the words of `vocab`
    class_maps: Sequence[Mapping[str, str]]
    induced: dict[int, Ints] = field(default_factory=dict)  # induced word classes; see `new_model`

    @classmethod
    def read(cls, files: InputFiles, reading: Reading, read: Reader = number_text) -> "Inputs":
        """Read each file once."""
        text, encoding = reading.text, reading.encoding
        listed = read_word_list(files.vocab, text, encoding) if files.vocab else None
        class_files = [ClassFile.read(path, text, encoding) for path in files.class_files]
        reading = dataclasses.replace(reading, note_lines=bool(files.source))
        source = _read_source(files, reading) if files.source else None
        folds_later = any(each.needs_counts() for each in class_files)
        numbered = read(
            files.corpus, files.valid, dataclasses.replace(reading, folds_later=folds_later)
        )
        numbered.report_dropped()
        spelling_counts: Counter[str] = Counter()
        if folds_later:
            spelling_counts = Side.of(numbered, text).counts[0]
            numbered.spellings = list(map(text.fold, numbered.spellings))
        class_maps = [each.classes(spelling_counts) for each in class_files]
        target = Side.of(numbered, text)
        if source:
            targets = [*files.corpus, *as_paths(files.valid)]
            sources = [*files.source, *as_paths(files.valid_source)]
            check_line_counts(targets, target.numbered, sources, source.numbered)
        for path, classes in zip(files.class_files, class_maps, strict=True):
            if not any(word in classes for word in target.counts[0]):
                raise InputError(
                    f"{path}: has no word of the corpus; its lines must be `word class`"
                )
        return cls(files, reading, target, source, listed, class_maps)

    @functools.cached_property
    def file_checksums(self) -> dict[str, int]:
        """For each flag that names files other than text, a checksum of them; 0 if none."""
        links = 0
        for path in self.files.alignments:
            for chunk in read_chunks(path, BLOCK_BYTES):
                links = zlib.crc32(chunk, links)
        lists = {"--vocab": self.listed, "--class-file": self.class_maps}
        return {"--alignments": links} | {
            flag: zlib.crc32(json.dumps(content).encode()) if content else 0
            for flag, content in lists.items()
        }

    def copy(self, *, with_source: bool) -> "Inputs":
        """Return a copy for one model, whose run rewrites the tokens. Copies share `induced`."""
        target = self.target.copy(self.reading.work_dir)
        if with_source and self.source:
            return dataclasses.replace(
                self, target=target, source=self.source.copy(self.reading.work_dir)
            )
        files = dataclasses.replace(self.files, source=(), alignments=())
        return dataclasses.replace(self, files=files, target=target, source=None)


def _read_source(files: InputFiles, reading: Reading) -> Side:
    text = files.source_settings(reading.text)
    reading = dataclasses.replace(reading, text=text, repeats={}, format=files.source_format)
    return Side.of(number_text(files.source, files.valid_source, reading), text)
