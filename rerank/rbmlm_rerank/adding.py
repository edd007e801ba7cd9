"""Add language-model features to a list, and change nothing else on its lines."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol, TypeVar, runtime_checkable

import numpy as np

from rbmlm.api.scorer import Scorer
from rbmlm.api.sources import Sources
from rbmlm.api.values import Scores
from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm_rerank.features import check_name
from rbmlm_rerank.formats import SEPARATOR, Block, ListFormat
from rbmlm_rerank.lists.hypotheses import STRAY_JOINTS, HypothesisReader, subwords_in
from rbmlm_rerank.lists.reading import ListReader
from rbmlm_rerank.nbest import NBestList
from rbmlm_rerank.sources import ListSources

Member = TypeVar("Member")


class SentenceScorer(Protocol):
    """Anything that scores sentences: a local model, a client, or a wrapper of your own."""

    def score_batch(self, sentences: list[str], /) -> list[float]:
        """Return one score for each sentence."""


@runtime_checkable
class _Swappable(Protocol):
    """A client, whose server may get another model at any time."""

    def pinned(self) -> SentenceScorer:
        """Return a scorer that keeps to the present model."""


def unknown_feature(name: str) -> str:
    """Return the name of a feature's unknown-word count: `RBMLMUnknown0` for `RBMLM0`."""
    return _qualified(name, "Unknown")


def member_features(members: Mapping[str, Member], name: str = "RBMLM0") -> dict[str, Member]:
    """Give an ensemble's members their features' names: `RBMLMForward0` for `forward`."""
    return {_qualified(name, member.capitalize()): each for member, each in members.items()}


def _qualified(name: str, word: str) -> str:
    stem = name.rstrip("0123456789")
    return f"{stem}{word}{name[len(stem) :]}"


def add_features(
    path: PathLike,
    scorers: Mapping[str, SentenceScorer],
    *,
    count_unknown: bool = False,
    form: ListFormat | None = None,
    source: PathLike | None = None,
    list_alignments: bool = False,
    sentences: int | None = None,
) -> Iterator[bytes]:
    """Yield the list in blocks of lines, in its encoding, with a feature for each named scorer.

    A model that reads the source takes it from the `source` file, by id, or else from fairseq's
    `S-` lines. It aligns each hypothesis, unless told to take the `list_alignments`. `sentences`
    says how many lines the source has, if the list's last ids are missing.
    """
    form = form or ListFormat()
    adder = _Adder(scorers, count_unknown, form)
    finder = (
        ListSources(path, source, form, list_alignments) if source or adder.needs_source else None
    )
    reader = ListReader(path, form)

    def blocks() -> Iterator[bytes]:
        for block in reader:
            adder.add(block, finder.of(block) if finder else None, reader.name)
            rows = block.rows if block.ids else [row[1:] or row for row in block.rows]
            yield b"\n".join([*map(SEPARATOR.join, rows), b""])

    yield from reader.encoding.encode(blocks())
    if finder:
        finder.check_length(sentences)
    adder.finish()


def with_features(
    nbest: NBestList,
    scorers: Mapping[str, SentenceScorer],
    *,
    count_unknown: bool = False,
    sources: Sequence[str] | None = None,
) -> NBestList:
    """Like `add_features`, for a list in memory. There is one of `sources` for each sentence."""
    adder = _Adder(scorers, count_unknown, nbest.form)
    if (adder.needs_source or sources is not None) and len(sources or ()) != nbest.sentences:
        raise InputError(f"give sources, one for each of the list's {nbest.sentences} sentences")
    rows = [line.split(SEPARATOR) for line in nbest.lines]
    block = Block(rows, nbest.line_numbers.tolist(), nbest.features_at)
    given = Sources([sources[owner] for owner in nbest.owners]) if sources else None
    columns = adder.add(block, given, nbest.name)
    adder.finish()
    added = {name: np.array(values, np.float64)[:, None] for name, values in columns.items()}
    lines = list(map(SEPARATOR.join, rows))
    return dataclasses.replace(nbest, dense=nbest.dense | added, lines=lines)


class _Adder:
    """Writes the scorers' features into one list's rows."""

    def __init__(
        self, scorers: Mapping[str, SentenceScorer], count_unknown: bool, form: ListFormat
    ) -> None:
        # Scores of two models in one list could not be compared.
        scorers = {
            name: each.pinned()
            if isinstance(each, Scorer) and isinstance(each, _Swappable)
            else each
            for name, each in scorers.items()
        }
        self._scorers, self._count_unknown = scorers, count_unknown
        self._ours = [each for each in scorers.values() if isinstance(each, Scorer)]
        if count_unknown and len(self._ours) < len(scorers):
            raise InputError("only rbmlm's own scorers count unknown words")
        self._names = [
            name for each in scorers for name in [each, unknown_feature(each)][: 1 + count_unknown]
        ]
        for name in self._names:
            check_name(name)
        self.needs_source = any(each.info.source for each in self._ours)
        self._form, self._reader, self._template = form, HypothesisReader(form), b""

    def add(self, block: Block, sources: Sources | None, name: str) -> dict[str, list[float]]:
        """Change a block's rows, and return the values that were added."""
        if not (entries := block.entries):
            return {}
        _check_names(block, self._names, name)
        if not self._template and self._form.subwords is None:
            self._check_subwords(entries, sources, name)
        at = block.features_at
        self._template = template = self._template or _template(entries[0][at], self._names)
        columns = [
            column
            for scorer in self._scorers.values()
            for column in _score(scorer, self._reader, entries, sources, self._count_unknown)
        ]
        for row, values in zip(entries, zip(*columns, strict=True), strict=True):
            features = row[at].rstrip()
            row[at] = features + template % values + row[at][len(features) :]
        return dict(zip(self._names, columns, strict=True))

    def _check_subwords(
        self, entries: list[list[bytes]], sources: Sources | None, name: str
    ) -> None:
        """Refuse a list in subwords if a model knows its words much better once they are joined."""
        subwords = subwords_in(self._reader.lines(entries).decode().split("\n")[:-1], STRAY_JOINTS)
        joining = HypothesisReader(dataclasses.replace(self._form, subwords=subwords))
        for scorer in self._ours if subwords else ():
            cut, joined = (
                sum(_score(scorer, reader, entries, sources, True)[1])
                for reader in (self._reader, joining)
            )
            if joined < cut / 2:
                raise InputError(
                    f"{name}: is in subwords, but the model's text was in words; to join them, "
                    f"give --undo {subwords}, or to keep them, --undo none"
                )

    def finish(self) -> None:
        """Warn if the text looked prepared unlike the models'."""
        for scorer in self._ours:
            scorer.check_text()


def _score(
    scorer: SentenceScorer,
    reader: HypothesisReader,
    entries: list[list[bytes]],
    sources: Sources | None,
    count_unknown: bool,
) -> list[list[float]]:
    if not isinstance(scorer, Scorer):
        lines = reader.lines(entries).decode().split("\n")[:-1]
        return [scorer.score_batch([line.strip(" \t") for line in lines])]
    text = reader.lines(entries, keep_factors=bool(scorer.info.text.factors))
    if sources:
        scores = scorer.score_translations(text, sources)
    else:
        scores = Scores.join(part for _, part in scorer.score_blocks([text]))
    return [scores.totals.tolist(), scores.unknown_counts.tolist()][: 1 + count_unknown]


def _template(field: bytes, names: list[str]) -> bytes:
    """Follow the first line's style: cdec allows no space after `=`."""
    tokens = field.split()
    space = "" if tokens and all(b"=" in token[:-1] for token in tokens) else " "
    counts = set(map(unknown_feature, names))
    return "".join(
        f" {name}={space}{'%d' if name in counts else '%.6f'}" for name in names
    ).encode()


def _check_names(block: Block, names: list[str], source: str) -> None:
    fields = b"\n".join([row[block.features_at] if len(row) > 1 else b"" for row in block.rows])
    for name in names:
        label = name.encode()
        if label in fields and (match := re.search(rb"(?<!\S)%s[=:]" % re.escape(label), fields)):
            number = block.numbers[fields.count(b"\n", 0, match.start())]
            raise InputError(
                f"{source}, line {number}: already has {name}; choose another with --name"
            )
