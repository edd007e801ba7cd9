"""Add language-model features to a list, and change nothing else on its lines."""

import re
from collections.abc import Iterator, Mapping
from typing import Protocol, TypeVar

from rbmlm.api.scorer import Scorer
from rbmlm.api.sources import Sources
from rbmlm.api.values import Scores
from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.text.streams import source_name
from rbmlm_rerank.features import is_sparse, parse_features
from rbmlm_rerank.formats import SEPARATOR, Block, HypothesisReader, ListFormat, read_list
from rbmlm_rerank.sources import ListSources

Member = TypeVar("Member")


class SentenceScorer(Protocol):
    """Anything that scores sentences: a local model, a client, or a wrapper of your own."""

    def score_batch(self, sentences: list[str], /) -> list[float]:
        """Return one score for each sentence."""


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
    """Yield the list in blocks of UTF-8 lines, with one feature for each named scorer.

    A model that reads the source takes it from the `source` file, by id, or else from fairseq's
    `S-` lines. It aligns each hypothesis, unless told to take the `list_alignments`. `sentences`
    says how many lines the source has, if the list's last ids are missing.
    """
    form = form or ListFormat()
    if count_unknown and not all(isinstance(scorer, Scorer) for scorer in scorers.values()):
        raise InputError("only rbmlm's own scorers count unknown words")
    names = [
        name for each in scorers for name in [each, unknown_feature(each)][: 1 + count_unknown]
    ]
    for name in names:
        if is_sparse(name) or not re.fullmatch(r"[A-Za-z][\w.-]*", name):
            raise InputError(f"{name!r} cannot name a feature: use letters and digits")
    reader, template = HypothesisReader(form), b""
    needed = source or any(
        isinstance(each, Scorer) and each.info.source for each in scorers.values()
    )
    finder = ListSources(path, source, form, list_alignments) if needed else None
    for block in read_list(path, form):
        sources = finder.of(block) if finder else None
        if entries := block.entries:
            _check_names(block, names, source_name(path))
            template = template or _template(block, names, source_name(path))
            columns = [
                column
                for scorer in scorers.values()
                for column in _score(scorer, reader, entries, sources, count_unknown)
            ]
            at = block.features_at
            for row, values in zip(entries, zip(*columns, strict=True), strict=True):
                features = row[at].rstrip()
                row[at] = features + template % values + row[at][len(features) :]
        yield b"\n".join([*map(SEPARATOR.join, block.rows), b""])
    if finder:
        finder.check_length(sentences)
    for scorer in scorers.values():
        if isinstance(scorer, Scorer):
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


def _template(block: Block, names: list[str], source: str) -> bytes:
    """Follow the first line's style: cdec allows no space after `=`."""
    number, row = next(
        (n, row) for n, row in zip(block.numbers, block.rows, strict=True) if len(row) > 1
    )
    field = row[block.features_at].decode()
    try:
        parse_features(field)
    except ValueError as error:
        raise InputError(f"{source}, line {number}: {error}") from None
    tokens = field.split()
    space = "" if tokens and all("=" in token[:-1] for token in tokens) else " "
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
