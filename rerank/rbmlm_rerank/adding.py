"""Add language-model features to a list, and change nothing else on its lines."""

import collections
import dataclasses
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol, TypeVar

import numpy as np

from rbmlm.api.scorer import Scorer
from rbmlm.api.sources import Sources
from rbmlm.api.values import Scores
from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.text.subwords import STRAY_MARKERS, subwords_in
from rbmlm.workers import map_on_cores
from rbmlm_rerank.features import check_name
from rbmlm_rerank.lists.formats import SEPARATOR, Block, ListFormat
from rbmlm_rerank.lists.hypotheses import HypothesisReader
from rbmlm_rerank.lists.nbest import NBestList
from rbmlm_rerank.lists.reading import ListReader
from rbmlm_rerank.lists.sources import ListSources

Member = TypeVar("Member")
_Batch = tuple[list[bytes], Sources | None]  # a block's hypotheses for each scorer, and the sources


class SentenceScorer(Protocol):
    """Anything that scores sentences: a local model, a client, or a wrapper of your own."""

    def score_batch(self, sentences: list[str], /) -> list[float]:
        """Score some sentences.

        Args:
            sentences: Plain words, separated by spaces.

        Returns:
            One score for each sentence.
        """


def member_features(members: Mapping[str, Member], name: str = "RBMLM0") -> dict[str, Member]:
    """Name an ensemble's members as features, for `add_features` and `with_features`.

    Args:
        members: Scorers by their members' names, as from `rbmlm.load_ensemble`.
        name: The feature name into which each member's name is inserted.

    Returns:
        The same scorers by feature name, such as `RBMLMForward0` for `forward`.
    """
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
    processes: int = 1,
    progress: bool = False,
) -> Iterator[bytes]:
    """Stream a list from a file, and add each scorer's score to every line's features.

    Args:
        path: The list, which may be compressed; `-` for standard input; or ESPnet's folder.
        scorers: The new features' names, each with its scorer.
        count_unknown: Whether to add each model's count of unknown words too, as
            `RBMLMUnknown0` for `RBMLM0`. Only rbmlm's own scorers can.
        form: How to read the list. By default its format is recognised.
        source: A file of the sentences that were translated, one for each id, for models that
            read them. By default they come from fairseq's `S-` lines.
        list_alignments: Whether to use the list's word alignments instead of the model's own.
        sentences: How many lines `source` has, if the list's last ids are missing.
        processes: How many processes may score a long list. Above 1, the scorers must pickle.
        progress: Whether to draw a progress bar on standard error.

    Yields:
        Blocks of whole lines in Moses' format, in the list's own encoding.

    Raises:
        InputError: If a line is malformed, a name is taken or not valid, a source is missing,
            or the list is in subwords and the model is not.
    """
    form = form or ListFormat()
    adder = _Adder(scorers, count_unknown, form)
    has_source = source or adder.needs_source
    finder = ListSources(path, source, form, list_alignments) if has_source else None
    reader, waiting = ListReader(path, form, progress), collections.deque[Block]()

    def batches() -> Iterator[_Batch]:
        for block in reader:
            waiting.append(block)
            yield adder.batch_of(block, finder.of(block) if finder else None, reader.name)

    def blocks() -> Iterator[bytes]:
        for columns in map_on_cores(adder.score, batches(), processes):
            adder.write(block := waiting.popleft(), columns)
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
    """Like `add_features`, for a list in memory.

    Args:
        nbest: The list, which is not changed.
        scorers: The new features' names, each with its scorer.
        count_unknown: Whether to add each model's count of unknown words too.
        sources: One source sentence for each of the list's sentences, for models that read them.

    Returns:
        A copy of the list with the new features.

    Raises:
        InputError: As `add_features` does, or if the number of `sources` is wrong.
    """
    adder = _Adder(scorers, count_unknown, nbest.form)
    if (adder.needs_source or sources is not None) and len(sources or ()) != nbest.sentences:
        raise InputError(f"give sources, one for each of the list's {nbest.sentences} sentences")
    rows = [line.split(SEPARATOR) for line in nbest.lines]
    block = Block(rows, rows, nbest.line_numbers.tolist(), nbest.features_at)
    given = Sources([sources[owner] for owner in nbest.owners]) if sources else None
    adder.write(block, columns := adder.score(adder.batch_of(block, given, nbest.name)))
    adder.finish()
    added = {
        name: np.array(values, np.float64)[:, None]
        for name, values in zip(adder.names, columns, strict=True)
    }
    lines = list(map(SEPARATOR.join, rows))
    return dataclasses.replace(nbest, dense=nbest.dense | added, lines=lines)


class _Adder:
    """Writes the scorers' features into one list's rows."""

    def __init__(
        self, scorers: Mapping[str, SentenceScorer], count_unknown: bool, form: ListFormat
    ) -> None:
        # Pinned, so that one model scores the whole list.
        pinned = [each.pinned() if isinstance(each, Scorer) else each for each in scorers.values()]
        self._ours = [each for each in pinned if isinstance(each, Scorer)]
        if count_unknown and len(self._ours) < len(scorers):
            raise InputError("only rbmlm's own scorers count unknown words")
        self.score = functools.partial(_score, pinned, count_unknown)
        self._has_factors = list(map(_has_factors, pinned))
        self._formats = []  # each new feature's name, and how its values are written
        for name in scorers:
            check_name(name)
            self._formats.append((name, "%.6f"))
            if count_unknown:
                self._formats.append((_qualified(name, "Unknown"), "%d"))
        self.names = [name for name, _ in self._formats]
        self.needs_source = any(each.info.source for each in self._ours)
        self._form, self._reader, self._template = form, HypothesisReader(form), b""

    def batch_of(self, block: Block, sources: Sources | None, name: str) -> _Batch:
        """Check a block, and return what `score` needs of it."""
        _check_names(block, self.names, name)
        if block.entries and not self._template:
            if self._form.subwords is None:
                self._check_subwords(block.entries, sources, name)
            self._template = _template(block.entries[0][block.features_at], self._formats)
        texts = {
            keep: self._reader.for_model(block.entries, keep_factors=keep)
            for keep in set(self._has_factors)
        }
        return [texts[keep] for keep in self._has_factors], sources if block.entries else None

    def write(self, block: Block, columns: list[list[float]]) -> None:
        """Add the result of `score` to a block's rows."""
        at, template = block.features_at, self._template
        for row, values in zip(block.entries, zip(*columns, strict=True), strict=True):
            features = row[at].rstrip()
            row[at] = features + template % values + row[at][len(features) :]

    def _check_subwords(
        self, entries: list[list[bytes]], sources: Sources | None, name: str
    ) -> None:
        """Refuse a list in subwords if a model knows its words much better once they are joined."""
        subwords = subwords_in(self._reader.lines(entries).decode().split("\n")[:-1], STRAY_MARKERS)
        readers = self._reader, HypothesisReader(dataclasses.replace(self._form, subwords=subwords))
        for scorer in self._ours if subwords else ():
            texts = [each.for_model(entries, keep_factors=_has_factors(scorer)) for each in readers]
            cut, joined = (_scores(scorer, text, sources).unknown_counts.sum() for text in texts)
            if joined < cut / 2:
                raise InputError(
                    f"{name}: is in subwords, but the model's text was in words; to join them, "
                    f"give --undo {subwords}, or to keep them, --undo none"
                )

    def finish(self) -> None:
        """Warn if the list seems tokenised or cased differently from a model's training text."""
        for scorer in self._ours:
            scorer.check_text()


def _has_factors(scorer: SentenceScorer) -> bool:
    return isinstance(scorer, Scorer) and bool(scorer.info.text.factors)


def _scores(scorer: Scorer, text: bytes, sources: Sources | None) -> Scores:
    if sources:
        return scorer.score_translations(text, sources)
    return Scores.join(part for _, part in scorer.score_blocks(filter(None, [text])))


def _score(scorers: list[SentenceScorer], count_unknown: bool, batch: _Batch) -> list[list[float]]:
    """Return a column of values for each name."""
    texts, sources = batch
    columns = []
    for scorer, text in zip(scorers, texts, strict=True):
        if isinstance(scorer, Scorer):
            scores = _scores(scorer, text, sources)
            columns += [scores.totals.tolist(), scores.unknown_counts.tolist()][: 1 + count_unknown]
        else:
            lines = [line.strip(" \t") for line in text.decode().split("\n")[:-1]]
            columns.append(scorer.score_batch(lines) if lines else [])
    return columns


def _template(field: bytes, formats: list[tuple[str, str]]) -> bytes:
    """Return a format for the new features, in the first line's style: cdec has `name=1`."""
    tokens = field.split()
    space = "" if tokens and all(b"=" in token[:-1] for token in tokens) else " "
    return "".join(f" {name}={space}{value}" for name, value in formats).encode()


def _check_names(block: Block, names: list[str], source: str) -> None:
    fields = b"\n".join([row[block.features_at] for row in block.entries])
    for name in names:
        label = name.encode()
        if label in fields and (match := re.search(rb"(?<!\S)%s[=:]" % re.escape(label), fields)):
            number = block.numbers[fields.count(b"\n", 0, match.start())]
            raise InputError(
                f"{source}, line {number}: already has {name}; choose another with --name"
            )
