"""An encoded corpus, in blocks of whole sentences that can be shuffled and held out."""

import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rbmlm.arrays import Doubles, Ints, Longs
from rbmlm.limits import BOS, EOS, RESERVED_WORDS, SOURCE_WINDOW
from rbmlm.model import SubBlock
from rbmlm_training.data.numbering import NumberedText
from rbmlm_training.kernels.corpus import cut_blocks, pad_sentences

_MAX_BLOCKS = 1 << 16
_MIN_BLOCK_TOKENS = 64
_TASK_TOKENS = 8192
_MIN_TASK_BLOCKS = 16
_CHUNK_TOKENS = 1 << 20
_HELD_OUT_SHARE = 0.01
_HELD_OUT_TOKENS = 2000, 100_000
_MIN_TOKENS_TO_HOLD_OUT = 20_000
_SMALL_TEXT_STEP = 8  # if a smaller text must be tested on, one block in so many is held out


class Sentences(NamedTuple):
    """Some sentences, ready for a kernel."""

    padded: Ints  # tokens, with N − 1 BOS before and N − 1 EOS after each sentence
    spans: Ints  # [sentences, 2]: the start and stop of each one's words
    # If there is a source: the window of it for each word and each sentence's end, as in `padded`.
    source_windows: Ints | None = None

    @property
    def words(self) -> int:
        """The number of words."""
        return int((self.spans[:, 1] - self.spans[:, 0]).sum())


class Replay(NamedTuple):
    """Sentences that stand for the text of the model that is being adapted."""

    tokens: Ints  # EOS ends each sentence
    ratio: float  # how many of them to learn from for each token of the corpus
    shares: Doubles  # [distinct tokens]: the unigram of that text

    def added_to(self, tokens: Ints, generator: np.random.Generator) -> Ints:
        """Return some sentences of the corpus, followed by a random run of these."""
        size = min(int(self.ratio * len(tokens)), len(self.tokens))
        start = generator.integers(len(self.tokens) - size + 1)
        run = self.tokens[start : start + size]
        ends = np.flatnonzero(run == EOS) + 1
        return np.concatenate([tokens, run[ends[0] : ends[-1]]]) if len(ends) else tokens


@dataclass
class Corpus:
    """Each distinct tuple of word ids has one token number, so kernels need not know of factors."""

    tokens: Ints  # memory-mapped; EOS ends each sentence
    words: Ints  # [distinct tokens, factors]: their word ids; the reserved tokens come first
    counts: Longs  # [distinct tokens], in the training text; for EOS, the sentences
    checksum: int
    bounds: Longs  # [blocks + 1]
    training_blocks: Longs  # one that counts for more stands here several times
    validation_blocks: Longs  # empty if the corpus is too small to spare any
    own_blocks: int  # those after them are from a validation file
    source_windows: Ints | None = None  # memory-mapped, [tokens, SOURCE_WINDOW]
    replay: Replay | None = None

    def read(self, blocks: Longs) -> Ints:
        """Return the tokens of some blocks."""
        return self.parts_of(self.tokens, blocks)

    def parts_of(self, array: Ints, blocks: Longs) -> Ints:
        """Return some blocks of an array that runs beside the tokens."""
        spans = zip(self.bounds[blocks].tolist(), self.bounds[blocks + 1].tolist(), strict=True)
        return np.concatenate([array[:0], *(array[start:stop] for start, stop in spans)])

    def sentences(
        self, blocks: Longs, order: int, replaying: np.random.Generator | None = None
    ) -> Sentences:
        """Return the padded sentences of some blocks and, given a generator, some of `replay`."""
        tokens = self.read(blocks)
        if self.replay and replaying:
            tokens = self.replay.added_to(tokens, replaying)
        spans = np.empty((np.count_nonzero(tokens == EOS), 2), np.int32)
        padded = np.empty(len(tokens) + len(spans) * (2 * order - 3), np.int32)
        pad_sentences(tokens, order, padded, spans)
        if self.source_windows is None:
            return Sentences(padded, spans)
        owners, places = ranges(spans[:, 1] - spans[:, 0] + 1)
        windows = np.zeros((len(padded), SOURCE_WINDOW), np.int32)
        windows[spans[owners, 0] + places] = self.parts_of(self.source_windows, blocks)
        return Sentences(padded, spans, windows)

    def size(self, blocks: Longs) -> int:
        """Return the number of tokens in some blocks, sentence ends included."""
        return int((self.bounds[blocks + 1] - self.bounds[blocks]).sum())

    def tasks(self, blocks: Longs) -> list[Longs]:
        """Group blocks into tasks, within which a thread shuffles."""
        count = min(self.size(blocks) // _TASK_TOKENS, len(blocks) // _MIN_TASK_BLOCKS)
        return np.array_split(blocks, max(1, count))

    def sample(self, tokens: int, *, held_out_too: bool = False) -> Longs:
        """Return blocks from all over the training text, with about so many tokens at most."""
        blocks = self.training_blocks
        if held_out_too:
            blocks = np.arange(self.own_blocks)
        return blocks[:: -(-self.size(blocks) // tokens)]


def build_corpus(
    text: NumberedText, word_ids: Ints, threads: int, *, hold_out: bool = True, always: bool = False
) -> Corpus:
    """Rewrite the map in place, given each distinct spelling's word ids [spellings, factors]."""
    return encode_corpus(text, *token_table(word_ids), threads, hold_out, always)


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
    """Apply a `token_table`. With no validation text, hold out `share` times the usual amount.

    A small text has none to spare, unless some is `always` needed.
    """

    def rewrite(chunk: Ints) -> None:
        chunk[:] = token_of[chunk]

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(rewrite, _chunks(text.tokens)))
    counts = np.bincount(token_of[len(RESERVED_WORDS) :], text.counts, len(words)).astype(np.int64)
    counts[EOS] = text.sentences
    # The checksum covers the counts and not the word order, which differs between clusters.
    checksum = zlib.crc32(
        np.append(words, np.append(counts, len(text.tokens) - text.training_size)).data
    )
    return Corpus(
        text.tokens,
        words,
        counts,
        checksum,
        *_blocks(text.tokens, text.training_size, share, text.repeats, always),
    )


def with_text(corpus: Corpus, tokens: Ints, training_size: int) -> Corpus:
    """Return a corpus with the same counts, over a sample and then validation text."""
    return Corpus(
        tokens, corpus.words, corpus.counts, corpus.checksum, *_blocks(tokens, training_size, 0)
    )


def _blocks(
    tokens: Ints,
    training_size: int,
    share: float,
    repeats: Sequence[tuple[int, float]] = (),
    always: bool = False,
) -> tuple[Longs, Longs, Longs, int]:
    bounds, times = np.zeros(1, np.int64), np.empty(0, np.int64)
    for stop, mean in repeats or [(training_size, 1.0)]:
        part = bounds[-1] + _block_bounds(tokens[bounds[-1] : stop])[1:]
        # A fraction is spread over the blocks: at 2.5, every other one is read three times.
        reads = np.round(np.arange(len(part) + 1) * mean).astype(np.int64)
        bounds, times = np.append(bounds, part), np.append(times, np.diff(reads))
    own = np.arange(len(bounds) - 1)
    if training_size < len(tokens):
        bounds = np.append(bounds, training_size + _block_bounds(tokens[training_size:])[1:])
        return bounds, np.repeat(own, times), np.arange(len(own), len(bounds) - 1), len(own)
    held_out = _held_out(len(own), training_size / share, always) if share else own[:0]
    kept = np.setdiff1d(own, held_out)
    return bounds, np.repeat(kept, times[kept]), np.repeat(held_out, times[held_out]), len(own)


def _chunks(tokens: Ints) -> Iterator[Ints]:
    return (tokens[start : start + _CHUNK_TOKENS] for start in range(0, len(tokens), _CHUNK_TOKENS))


def _block_bounds(tokens: Ints) -> Longs:
    size = max(_MIN_BLOCK_TOKENS, -(-len(tokens) // _MAX_BLOCKS))
    bounds = np.zeros(len(tokens) // size + 2, np.int64)
    return bounds[: cut_blocks(tokens, size, bounds) + 1]


def _held_out(blocks: int, tokens: float, always: bool) -> Longs:
    wanted = np.clip(_HELD_OUT_SHARE * tokens, *_HELD_OUT_TOKENS)
    if tokens < _MIN_TOKENS_TO_HOLD_OUT or blocks < 10:
        return np.arange(1, blocks if always else 1, _SMALL_TEXT_STEP)
    step = min(blocks, int(tokens / wanted))
    return np.arange(step // 2, blocks, step)


def unit_counts(block: SubBlock, corpus: Corpus, order: int) -> Doubles:
    """Return how often each unit fills a position of a training n-gram, on average."""
    counts = corpus.counts.astype(np.float64)
    counts[[BOS, EOS]] = corpus.counts[EOS] * (order - 1) / 2
    return np.bincount(
        block.units[corpus.words[:, block.factor]], counts, len(block.weights)
    ).astype(np.float64)


def window_starts(text: Sentences, order: int) -> Ints:
    """Return where each n-gram starts in the padded tokens."""
    owners, places = ranges(text.spans[:, 1] - text.spans[:, 0] + order - 1)
    starts: Ints = text.spans[owners, 0] - (order - 1) + places
    return starts


def ranges(counts: Ints) -> tuple[Ints, Ints]:
    """For counts [2, 3], return owners [0, 0, 1, 1, 1] and places [0, 1, 0, 1, 2]."""
    owners = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    places = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    return owners, places.astype(np.int32)
