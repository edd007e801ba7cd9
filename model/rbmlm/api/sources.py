"""What a run of sentences translates, for a model that reads the source."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rbmlm.api.values import ModelInfo
from rbmlm.arrays import Ints
from rbmlm.errors import InputError, LimitError
from rbmlm.limits import MAX_SOURCE_WORDS
from rbmlm.text.alignments import read_links
from rbmlm.text.lines import count_lines, join_lines, split_words
from rbmlm.text.settings import TextSettings

NEEDS_SOURCE = (
    "this model scores whole translations, so it needs their source sentences: give --source FILE, "
    "or `source=` in Python, or `sources` over gRPC. For other calls, use a model trained without"
)


def _numbered(index: int) -> str:
    return f"sentence {index + 1}"


@dataclass(frozen=True)
class Sources:
    """The sentences that some lines translate, for `Scorer.score_translations`.

    Attributes:
        texts: A source for each line. Equal ones are read only once.
        alignments: The alignment links of each line, as in "0-0 1-2". By default the model aligns.
        place_of: Gives what an error calls a line, from its index.
    """

    texts: Sequence[str]
    alignments: Sequence[str] | None = None
    place_of: Callable[[int], str] = _numbered

    def __post_init__(self) -> None:
        if isinstance(self.texts, str) or isinstance(self.alignments, str):
            raise TypeError("expected lists, with a source and an alignment for each sentence")

    def check_count(self, sentences: int) -> None:
        """Refuse sources or alignments that are not one for each sentence."""
        for what, given in (("source", self.texts), ("alignment", self.alignments)):
            if given is not None and len(given) != sentences:
                raise InputError(
                    f"each sentence needs one {what}, but there are {sentences:,} sentences and "
                    f"{len(given):,} {what}s"
                )

    def part(self, sentences: slice) -> "Sources":
        """Return the sources of a run of the sentences."""
        start = sentences.start or 0
        alignments = None if self.alignments is None else self.alignments[sentences]
        return Sources(self.texts[sentences], alignments, lambda at: self.place_of(start + at))

    def along(self, blocks: Iterable[bytes]) -> Iterator[tuple[bytes, "Sources"]]:
        """Yield each block of the sentences' lines with its part."""
        start = 0
        for block in blocks:
            stop = start + count_lines(block)
            yield block, self.part(slice(start, stop))
            start = stop

    def distinct(self) -> tuple[list[str], Ints]:
        """Return the different sources, and which of them each sentence has."""
        numbers: dict[str, int] = {}
        own = [numbers.setdefault(text, len(numbers)) for text in self.texts]
        return list(numbers), np.array(own, np.int32)

    def checked_links(self, source_lengths: Ints, lengths: Ints) -> Ints | None:
        """Return the given links, if there are any, for sentences of so many words."""
        for index in np.flatnonzero(source_lengths > MAX_SOURCE_WORDS)[:1]:
            raise LimitError(
                f"{self.place_of(int(index))}: its source is over the limit of "
                f"{MAX_SOURCE_WORDS:,} words"
            )
        if self.alignments is None:
            return None
        return read_links(self.alignments, source_lengths, lengths, self.place_of)

    def check(self, lines: bytes, info: ModelInfo) -> None:
        """Raise the error that a server would for these lines, but with their file and line."""
        texts, numbers = self.distinct()
        source_lengths = _word_counts(join_lines(texts), info.source_text)
        self.checked_links(source_lengths[numbers], _word_counts(lines, info.text))


def _word_counts(lines: bytes, text: TextSettings) -> Ints:
    sentences = text.normalize(lines).decode().split("\n")[:-1]
    return np.array([len(split_words(sentence)) for sentence in sentences], np.int32)


def given_sources(texts: Iterable[str] | None, alignments: Iterable[str] | None) -> Sources | None:
    """Return the `Sources` for a method's `sources` and `alignments` arguments."""
    if texts is None:
        if alignments is not None:
            raise InputError("an alignment needs its source sentence")
        return None
    return Sources(_listed(texts), None if alignments is None else _listed(alignments))


def _listed(items: Iterable[str]) -> Sequence[str]:
    return items if isinstance(items, Sequence) else list(items)
