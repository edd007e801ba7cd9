"""Draw sentences from a likelihood model, token by token."""

import numpy as np

from rbmlm.analysis.next_words import next_word_scores
from rbmlm.arrays import Doubles, Floats, Ints
from rbmlm.limits import BOS, EOS
from rbmlm.tables.folded_model import FoldedModel

_CANDIDATES = 1024  # tokens that are scored at each step, on average
_STREAM_TOKENS = 500  # a stream holds many sentences, so that dropping its last adds little bias
_MAX_STREAMS = 256


def sample_text(
    folded: FoldedModel, tokens: Ints, shares: Doubles, size: int, generator: np.random.Generator
) -> Ints:
    """Return about `size` token numbers, with EOS after each sentence.

    `tokens` has each token's word ids, [tokens, factors], and `shares` its unigram probability.
    Scoring all tokens at each step would take too long. So a step scores the frequent ones and a
    random subset of the others, each weighted by the inverse of its probability of inclusion.
    """
    probabilities = _inclusion_probabilities(shares)
    count = int(np.clip(size // _STREAM_TOKENS, 1, _MAX_STREAMS))
    streams = np.empty((count, -(-size // count)), np.int32)
    windows = np.full((count, folded.order), BOS, np.int32)
    for step in range(streams.shape[1]):
        candidates = np.flatnonzero(generator.random(len(probabilities)) < probabilities)
        scores = _scores(folded, tokens[windows], tokens[candidates])
        scores -= np.log(probabilities[candidates])
        sums = np.cumsum(np.exp(scores - scores.max(axis=1, keepdims=True)), axis=1)
        drawn = candidates[(sums < generator.random((count, 1)) * sums[:, -1:]).sum(axis=1)]
        streams[:, step] = windows[:, -1] = drawn
        windows = np.where(drawn[:, None] == EOS, BOS, np.roll(windows, -1, axis=1))
    text = np.concatenate([_whole_sentences(stream) for stream in streams])
    return np.append(folded.formula.in_reading_order(text[:-1]), text[-1])


def _inclusion_probabilities(shares: Doubles) -> Doubles:
    """Return probabilities in proportion to `shares`, capped at 1, that sum to `_CANDIDATES`."""
    probabilities = shares
    for _ in range(30):
        probabilities = np.minimum(1, probabilities * _CANDIDATES / probabilities.sum())
    probabilities[[BOS, EOS]] = 0, 1
    return probabilities


def _scores(folded: FoldedModel, windows: Ints, candidates: Ints) -> Floats:
    """Score windows [n, N, factors] with each of the candidates as their last token."""
    scores = np.empty((len(windows), len(candidates)), np.float32)
    # One call varies the first factor alone, so it takes the candidates that agree in the others.
    others, groups = np.unique(candidates[:, 1:], axis=0, return_inverse=True)
    for group, fields in enumerate(others):
        windows[:, -1, 1:], members = fields, groups.ravel() == group
        flat = windows.reshape(len(windows), -1)
        scores[:, members] = next_word_scores(folded, flat, candidates[members, 0])
    return scores


def _whole_sentences(stream: Ints) -> Ints:
    """Drop a stream's unfinished last sentence, unless that is all of it."""
    ends = np.flatnonzero(stream == EOS)
    return stream[: ends[-1] + 1] if len(ends) else np.append(stream, np.int32(EOS))
