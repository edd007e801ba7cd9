"""An encoded corpus, in chunks of whole sentences that can be shuffled and held out."""

import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rbmlm.arrays import Doubles, Ints, Longs
from rbmlm.limits import BOS, EOS, RESERVED_WORDS, SOURCE_WINDOW
from rbmlm.model import SubBlock
from rbmlm_training.data.numbering import NumberedText
from rbmlm_training.kernels.corpus import cut_chunks, pad_sentences

_MAX_CHUNKS = 1 << 16
_MIN_CHUNK_TOKENS = 64
_TASK_TOKENS = 8192
_MIN_TASK_CHUNKS = 16
_REWRITE_TOKENS = 1 << 20
_HELD_OUT_SHARE = 0.01
_HELD_OUT_TOKENS = 2000, 100_000
_MIN_TOKENS_TO_HOLD_OUT = 20_000
_SMALL_TEXT_STEP = 8  # if a smaller text must be validated on, every 8th chunk is held out


class Sentences(NamedTuple):
    """Some sentences, ready for a kernel."""

    padded: Ints  # tokens, with N − 1 BOS before and N − 1 EOS after each sentence
    spans: Ints  # [sentences, 2]: the start and stop of each one's words
    # The source window of each word and each sentence end, lined up with `padded`, if any.
    source_windows: Ints | None = None

    @property
    def words(self) -> int:
        """The number of words."""
        return int((self.spans[:, 1] - self.spans[:, 0]).sum())


class Replay(NamedTuple):
    """Sentences sampled from the model that is being adapted, as a substitute for its corpus."""

    tokens: Ints  # EOS ends each sentence
    ratio: float  # replayed tokens for each token of the corpus
    shares: Doubles  # [distinct tokens]: their unigram probabilities in that model's corpus

    def added_to(self, tokens: Ints, generator: np.random.Generator) -> Ints:
        """Return some sentences of the corpus, followed by a random run of these."""
        size = min(int(self.ratio * len(tokens)), len(self.tokens))
        start = generator.integers(len(self.tokens) - size + 1)
        run = self.tokens[start : start + size]
        ends = np.flatnonzero(run == EOS) + 1
        return np.concatenate([tokens, run[ends[0] : ends[-1]]]) if len(ends) else tokens


@dataclass
class Corpus:
    """The text as token numbers.

    Each distinct tuple of word ids, one for each factor, has one token number. So kernels need not
    know about factors.
    """

    tokens: Ints  # memory-mapped; EOS ends each sentence
    words: Ints  # [distinct tokens, factors]: their word ids; the reserved tokens come first
    counts: Longs  # [distinct tokens], in the training text; for EOS, the sentences
    checksum: int
    bounds: Longs  # [chunks + 1]
    training_chunks: Longs  # a chunk of a weighted corpus is listed several times
    validation_chunks: Longs  # empty if the corpus is too small to spare any
    corpus_chunks: int  # their number; any later chunks are from a validation file
    source_windows: Ints | None = None  # memory-mapped, [tokens, SOURCE_WINDOW]
    replay: Replay | None = None

    def read(self, chunks: Longs) -> Ints:
        """Return the tokens of some chunks."""
        return self.parts_of(self.tokens, chunks)

    def parts_of(self, array: Ints, chunks: Longs) -> Ints:
        """Return some chunks of an array that has an entry for each token."""
        spans = zip(self.bounds[chunks].tolist(), self.bounds[chunks + 1].tolist(), strict=True)
        return np.concatenate([array[:0], *(array[start:stop] for start, stop in spans)])

    def sentences(
        self, chunks: Longs, order: int, replaying: np.random.Generator | None = None
    ) -> Sentences:
        """Return the padded sentences of some chunks. With a generator, add some from `replay`."""
        tokens = self.read(chunks)
        if self.replay and replaying:
            tokens = self.replay.added_to(tokens, replaying)
        spans = np.empty((np.count_nonzero(tokens == EOS), 2), np.int32)
        padded = np.empty(len(tokens) + len(spans) * (2 * order - 3), np.int32)
        pad_sentences(tokens, order, padded, spans)
        if self.source_windows is None:
            return Sentences(padded, spans)
        owners, positions = ranges(spans[:, 1] - spans[:, 0] + 1)
        windows = np.zeros((len(padded), SOURCE_WINDOW), np.int32)
        windows[spans[owners, 0] + positions] = self.parts_of(self.source_windows, chunks)
        return Sentences(padded, spans, windows)

    def size(self, chunks: Longs) -> int:
        """Return the number of tokens in some chunks, sentence ends included."""
        return int((self.bounds[chunks + 1] - self.bounds[chunks]).sum())

    def tasks(self, chunks: Longs) -> list[Longs]:
        """Group chunks into tasks. A task is what one thread shuffles and trains on at a time."""
        count = min(self.size(chunks) // _TASK_TOKENS, len(chunks) // _MIN_TASK_CHUNKS)
        return np.array_split(chunks, max(1, count))

    def sample(self, tokens: int, *, held_out_too: bool = False) -> Longs:
        """Return evenly spaced chunks of the training text, with about `tokens` tokens at most."""
        chunks = np.arange(self.corpus_chunks) if held_out_too else self.training_chunks
        return chunks[:: -(-self.size(chunks) // tokens)]


def build_corpus(text: NumberedText, word_ids: Ints, threads: int) -> Corpus:
    """Encode a text in place, with nothing held out. `word_ids` is [spellings, factors]."""
    return encode_corpus(text, *token_table(word_ids), threads, 0)


def token_table(word_ids: Ints) -> tuple[Ints, Ints]:
    """Return each token's word ids, and the token of each number in a `NumberedText`."""
    reserved = np.repeat(
        np.arange(len(RESERVED_WORDS), dtype=np.int32)[:, None], word_ids.shape[1], axis=1
    )
    distinct, inverse = np.unique(np.concatenate([reserved, word_ids]), axis=0, return_inverse=True)
    # np.unique sorts, so move the reserved tokens back to the front.
    ranked = np.concatenate(
        [inverse[: len(reserved)], np.setdiff1d(inverse, inverse[: len(reserved)])]
    )
    return distinct[ranked], np.argsort(ranked).astype(np.int32)[inverse]


def encode_corpus(
    text: NumberedText,
    words: Ints,
    token_of: Ints,
    threads: int,
    share: float,
    always: bool = False,
) -> Corpus:
    """Apply a `token_table` to a text, in place, and cut it into chunks.

    If it has no validation text, hold out `share` times the usual amount. Nothing is held out of a
    small text, unless `always` is set.
    """

    def rewrite(start: int) -> None:
        part = text.tokens[start : start + _REWRITE_TOKENS]
        part[:] = token_of[part]

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(rewrite, range(0, len(text.tokens), _REWRITE_TOKENS)))
    counts = np.bincount(token_of[len(RESERVED_WORDS) :], text.counts, len(words)).astype(np.int64)
    counts[EOS] = text.sentences
    # The checksum covers the counts and not the word order, which differs between clusters.
    checksum = zlib.crc32(
        np.append(words, np.append(counts, len(text.tokens) - text.training_size)).data
    )
    chunks = _split(text.tokens, text.training_size, share, text.repeats, always)
    return Corpus(text.tokens, words, counts, checksum, *chunks)


def with_text(corpus: Corpus, tokens: Ints, training_size: int) -> Corpus:
    """Return a corpus with the same counts but other tokens: a sample, then validation text."""
    chunks = _split(tokens, training_size, 0)
    return Corpus(tokens, corpus.words, corpus.counts, corpus.checksum, *chunks)


def _split(
    tokens: Ints,
    training_size: int,
    share: float,
    repeats: Sequence[tuple[int, float]] = (),
    always: bool = False,
) -> tuple[Longs, Longs, Longs, int]:
    bounds, times = np.zeros(1, np.int64), np.empty(0, np.int64)
    for stop, mean in repeats or [(training_size, 1.0)]:
        part = bounds[-1] + _chunk_bounds(tokens[bounds[-1] : stop])[1:]
        # A fractional weight is spread over the chunks: at 2.5, they are read 2 and 3 times in
        # turn.
        reads = np.round(np.arange(len(part) + 1) * mean).astype(np.int64)
        bounds, times = np.append(bounds, part), np.append(times, np.diff(reads))
    own = np.arange(len(bounds) - 1)
    if training_size < len(tokens):
        bounds = np.append(bounds, training_size + _chunk_bounds(tokens[training_size:])[1:])
        return bounds, np.repeat(own, times), np.arange(len(own), len(bounds) - 1), len(own)
    held_out = _held_out(len(own), training_size / share, always) if share else own[:0]
    kept = np.setdiff1d(own, held_out)
    return bounds, np.repeat(kept, times[kept]), np.repeat(held_out, times[held_out]), len(own)


def _chunk_bounds(tokens: Ints) -> Longs:
    size = max(_MIN_CHUNK_TOKENS, -(-len(tokens) // _MAX_CHUNKS))
    bounds = np.zeros(len(tokens) // size + 2, np.int64)
    return bounds[: cut_chunks(tokens, size, bounds) + 1]


def _held_out(chunks: int, tokens: float, always: bool) -> Longs:
    wanted = np.clip(_HELD_OUT_SHARE * tokens, *_HELD_OUT_TOKENS)
    if tokens < _MIN_TOKENS_TO_HOLD_OUT or chunks < 10:
        return np.arange(1, chunks if always else 1, _SMALL_TEXT_STEP)
    step = min(chunks, int(tokens / wanted))
    return np.arange(step // 2, chunks, step)


def unit_counts(block: SubBlock, corpus: Corpus, order: int) -> Doubles:
    """Return how often each unit fills a position of a training n-gram, on average."""
    counts = corpus.counts.astype(np.float64)
    counts[[BOS, EOS]] = corpus.counts[EOS] * (order - 1) / 2
    units = block.units[corpus.words[:, block.factor]]
    return np.bincount(units, counts, len(block.weights)).astype(np.float64)


def window_starts(text: Sentences, order: int) -> Ints:
    """Return where each n-gram starts in the padded tokens."""
    owners, positions = ranges(text.spans[:, 1] - text.spans[:, 0] + order - 1)
    starts: Ints = text.spans[owners, 0] - (order - 1) + positions
    return starts


def ranges(counts: Ints) -> tuple[Ints, Ints]:
    """For counts [2, 3], return owners [0, 0, 1, 1, 1] and positions [0, 1, 0, 1, 2]."""
    owners = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    positions = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    return owners, positions.astype(np.int32)
