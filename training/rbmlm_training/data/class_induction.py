"""Induce word classes with the exchange algorithm, as mkcls does."""

import numpy as np

from rbmlm.arrays import Doubles, Ints, Longs
from rbmlm.limits import BOS, EOS, RESERVED_WORDS
from rbmlm_training.data.corpus import Corpus
from rbmlm_training.kernels.exchange import Bigrams, ClassCounts, exchange_pass

SAMPLE_TOKENS = 8_000_000  # bounds the memory that bigrams take
_FEW_BIGRAMS = 50_000
_MAX_PASSES = 20
_CONVERGED_SHARE = 0.002  # of the words, which moved in a pass
_CONVERGED_GAIN = 0.003  # in nats for each token. It ends the search unless there are few bigrams.
_FIRST_CLASS = len(RESERVED_WORDS)  # each reserved word is a class of its own
_SMALL_COUNTS = 1 << 16


class ClassInducer:
    """Holds the bigram counts of a corpus's first factor, for any number of class maps."""

    def __init__(self, corpus: Corpus, unit_of_word: Ints) -> None:
        """Words with the same unit, such as all that are `<unk>`, are classed together."""
        self._unit_of_word = unit_of_word
        self._size = size = int(unit_of_word.max()) + 1
        units = unit_of_word[corpus.words[:, 0]][corpus.read(corpus.sample(SAMPLE_TOKENS))]
        pairs = np.roll(units, 1).astype(np.int64)
        pairs[pairs == EOS] = BOS
        pairs *= size
        pairs += units
        pairs, self._counts = np.unique(pairs, return_counts=True)
        self._left, self._right = np.divmod(pairs, size)
        self._frequencies = np.bincount(self._right, self._counts, size)

        lists = np.concatenate([2 * self._left, 2 * self._right + 1])
        order = np.argsort(lists, kind="stable")
        self._bigrams = Bigrams(
            starts=np.searchsorted(lists[order], np.arange(2 * size + 1)),
            neighbours=np.concatenate([self._right, self._left]).astype(np.int32)[order],
            counts=np.tile(self._counts, 2)[order],
        )

    def induce(self, count: int) -> Ints:
        """Return each word's class, numbered after the reserved ones."""
        ranked = _FIRST_CLASS + np.argsort(-self._frequencies[_FIRST_CLASS:], kind="stable")
        count = min(count, len(ranked))
        ranks = np.arange(len(ranked))
        # The most frequent words seed a class each, and the rest start together in the last.
        starts = [np.minimum(ranks, count - 1)]
        if len(self._counts) < _FEW_BIGRAMS:  # poor local optima are common, and tries are cheap
            starts.append(ranks % count)
        results = []
        for start in starts:
            classes = np.arange(self._size, dtype=np.int32)
            classes[ranked] = _FIRST_CLASS + start
            results.append(self._optimize(classes, _FIRST_CLASS + count, ranked))
        return max(results, key=lambda result: result[0])[1]

    def extend(self, known: Ints, count: int) -> Ints:
        """Assign each word whose class is -1 to one of `count` classes. Move no other words."""
        classes = np.zeros(self._size, np.int32)
        classes[self._unit_of_word[::-1]] = known[::-1]  # a unit takes its first word's class
        new = np.flatnonzero(classes < 0)
        classes[new] = 0
        _, placed = self._optimize(classes, count, new if count > _FIRST_CLASS else new[:0])
        return np.where(known < 0, placed, known)

    def _optimize(self, classes: Ints, count: int, movable: Longs) -> tuple[float, Ints]:
        """Run exchange passes. Return the likelihood, up to a constant, and each word's class."""
        cells = classes[self._left].astype(np.int64) * count + classes[self._right]
        pairs = np.bincount(cells, self._counts, count**2).astype(np.int64).reshape(count, count)
        state = ClassCounts(
            classes=classes,
            members=np.bincount(classes, minlength=count),
            pairs=np.ascontiguousarray(np.stack([pairs.T, pairs])),
            totals=np.stack([pairs.sum(axis=1), pairs.sum(axis=0)]),
            around=np.zeros((2, count), np.int64),
            gains=np.zeros(count),
            small=_n_log_n(np.arange(_SMALL_COUNTS)),
        )
        words, likelihood = movable.astype(np.int32), -np.inf
        enough = _CONVERGED_GAIN * self._counts.sum() * (len(self._counts) >= _FEW_BIGRAMS)
        for _ in range(_MAX_PASSES):
            moved, before = exchange_pass(self._bigrams, state, words, _FIRST_CLASS), likelihood
            likelihood = _n_log_n(state.pairs[0]).sum() - _n_log_n(state.totals).sum()
            if moved <= _CONVERGED_SHARE * len(words) or likelihood - before < enough:
                break
        return float(likelihood), classes[self._unit_of_word]


def _n_log_n(counts: Longs) -> Doubles:
    return np.log(np.maximum(counts, 1.0, dtype=np.float64)) * counts
