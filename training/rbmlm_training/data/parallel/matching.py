"""Match a corpus to its source, line by line, and hand out the pairs in chunks."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rbmlm.arrays import Ints, Longs
from rbmlm.files import PathLike
from rbmlm.kernels.source.alignment import Pairs
from rbmlm.limits import EOS
from rbmlm.tables.aligning import spans_of
from rbmlm.text.alignments import read_links
from rbmlm.text.reader import read_lines
from rbmlm.text.streams import source_name
from rbmlm_records.source_files import unmatched_line
from rbmlm_training.data.corpus import Corpus
from rbmlm_training.data.numbering import NumberedText

_CHUNK_PAIRS = 1000
_SCAN_TOKENS = 1 << 20


def check_line_counts(
    targets: Sequence[PathLike],
    target: NumberedText,
    sources: Sequence[PathLike],
    source: NumberedText,
) -> None:
    """Refuse a source with more or fewer lines than its corpus, ignoring trailing blank lines."""
    files = zip(targets, target.filled_lines, sources, source.filled_lines, strict=True)
    for path, filled, source_path, source_filled in files:
        if filled[len(source_filled) :].any():
            raise unmatched_line(path, source_path, len(source_filled))
        if source_filled[len(filled) :].any():
            raise unmatched_line(source_path, path, len(filled))


@dataclass(frozen=True)
class Chunk:
    """Consecutive sentence pairs from one file."""

    file: int  # the validation file, if there is one, is the last
    lines: Longs  # each pair's line in it, from 0
    source_spans: Longs  # in the source's tokens
    start: int  # in the target's tokens
    stop: int


class ParallelText:
    """The sentence pairs of a corpus and its source, without those whose target is empty."""

    def __init__(
        self, target: Corpus, target_text: NumberedText, source: Corpus, source_text: NumberedText
    ) -> None:
        self._target, self._source = target, source
        files = zip(source_text.filled_lines, target_text.filled_lines, strict=True)
        has_source = np.concatenate(
            [np.pad(own, (0, len(other)))[: len(other)] for own, other in files]
        )
        source_spans = np.zeros((len(has_source), 2), np.int64)
        source_spans[has_source] = _sentence_spans(source.tokens)
        spans, first_line = _sentence_spans(target.tokens), 0
        self.chunks: list[Chunk] = []
        for file, filled in enumerate(target_text.filled_lines):
            lines = np.flatnonzero(filled)
            for at in range(0, len(lines), _CHUNK_PAIRS):
                part = lines[at : at + _CHUNK_PAIRS]
                start, stop = spans[at, 0], spans[at + len(part) - 1, 1] + 1
                self.chunks.append(Chunk(file, part, source_spans[first_line + part], start, stop))
            spans, first_line = spans[len(lines) :], first_line + len(filled)
        self.training_chunks = [c for c in self.chunks if c.start < target_text.training_size]
        self._line_counts = list(map(len, target_text.filled_lines))

    def pairs(self, chunk: Chunk) -> Pairs:
        """Return a chunk's sentences as word ids."""
        tokens = self._target.tokens[chunk.start : chunk.stop]
        lengths = np.diff(np.flatnonzero(tokens == EOS), prepend=-1) - 1
        filled = chunk.source_spans[np.diff(chunk.source_spans)[:, 0] > 0]
        first, stop = (filled[0, 0], filled[-1, 1]) if len(filled) else (0, 0)
        return Pairs(
            self._source.words[self._source.tokens[first:stop], 0],
            np.maximum(chunk.source_spans - first, 0),
            self._target.words[tokens[tokens != EOS], 0],
            spans_of(lengths),
        )

    def given_links(
        self, paths: Sequence[PathLike], targets: Sequence[PathLike], encoding: str
    ) -> Iterator[tuple[Pairs, Ints]]:
        """Yield each training chunk's pairs and alignment links.

        `paths` has one file for each corpus in `targets`, or is empty.
        """
        for file, (path, target) in enumerate(zip(paths, targets, strict=False)):
            lines, read = read_lines(path, encoding), 0
            for chunk in (each for each in self.training_chunks if each.file == file):
                first, part = read, list(itertools.islice(lines, chunk.lines[-1] + 1 - read))
                read += len(part)
                if read <= chunk.lines[-1]:
                    raise unmatched_line(target, path, read)
                alignments = [part[line - first] for line in chunk.lines]
                yield self._with_links(chunk, alignments, source_name(path))
            beyond = itertools.islice(lines, self._line_counts[file] - read, None)
            if any(line.strip() for line in beyond):
                raise unmatched_line(path, target, self._line_counts[file])

    def _with_links(self, chunk: Chunk, alignments: list[str], name: str) -> tuple[Pairs, Ints]:
        pairs = self.pairs(chunk)
        return pairs, read_links(
            alignments, *pairs.lengths(), lambda index: f"{name}, line {chunk.lines[index] + 1}"
        )


def _sentence_spans(tokens: Ints) -> Longs:
    starts = range(0, len(tokens), _SCAN_TOKENS)
    ends = np.concatenate(
        [at + np.flatnonzero(tokens[at : at + _SCAN_TOKENS] == EOS) for at in starts]
    )
    return np.stack([np.append(0, ends[:-1] + 1), ends], axis=1)
