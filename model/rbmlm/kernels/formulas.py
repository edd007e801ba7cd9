"""The formulas as kernels see them. Both classes have the same methods.

`rbmlm.formulas` has what Python code needs to know of each, and `rbmlm.reference` the same maths in
plain numpy.
"""

from typing import NamedTuple

import numpy as np

from rbmlm.arrays import Doubles, Ints, Numbers, Shorts
from rbmlm.formulas import Formula
from rbmlm.kernels.compiler.jit import compiled_method
from rbmlm.kernels.gaps import score_candidates_sharing_context, score_each_candidate
from rbmlm.kernels.ngram_weights import ANY_WORD, extend_history, ngram_slot, stored_weight
from rbmlm.kernels.rows import Tables
from rbmlm.kernels.simd import opaque, prefetch
from rbmlm.kernels.source.contexts import Contexts
from rbmlm.kernels.windows import first_units, float64_softplus_sum, window_cells
from rbmlm.limits import BOS, NO_HISTORY
from rbmlm.model import NGRAM_WEIGHT_SCALE


class FreeEnergy(NamedTuple):
    """A window scores −F. A sentence has every window that holds one of its words."""

    backward: bool = False

    @compiled_method
    def padding(self, order: int, bos: bool, eos: bool) -> tuple[int, int, int]:
        """Return the id that opens a sentence, how often it does, and how many `</s>` close it."""
        return BOS, (order - 1) * bos, (order - 1) * eos

    @compiled_method
    def needs_lookahead(self) -> bool:
        """Say whether a word is also scored in windows that end after it."""
        return True

    @compiled_method
    def hidden_term(
        self, tables: Tables, ids: Ints, at: int, source: Contexts | None, context: int
    ) -> float:
        """Return the hidden units' part of the score of the window at ids[at]."""
        cells = window_cells(tables, ids, at, tables.first_cells)
        total, lane = tables.empty_sum(), 0
        while lane < tables.rows.shape[1]:
            units = first_units(tables, source, context, lane)
            units = tables.add_rows(units, cells, lane)
            total = tables.add_units(total, units)
            lane = opaque(lane + tables.lanes())
        return tables.difference(total, tables.empty_sum())

    @compiled_method
    def float64_hidden_term(
        self, tables: Tables, ids: Ints, at: int, source: Contexts | None, context: int
    ) -> float:
        """Return `hidden_term` for a window whose hidden units could overflow a vector."""
        return float64_softplus_sum(tables, ids, at, len(tables.first_cells), source, context)

    @compiled_method
    def ngram_weights(self, tables: Tables, ids: Ints, at: int) -> float:
        """Return the hashed n-gram weights of the window at ids[at]."""
        return 0.0

    @compiled_method
    def prefetch_ngram_weights(self, tables: Tables, ids: Ints, at: int) -> None:
        """Prefetch what `ngram_weights` will read."""

    @compiled_method
    def capped(self, score: float) -> float:
        """Return a window's score, lowered to the largest that this formula allows."""
        return score

    @compiled_method
    def fill_gap(self, tables: Tables, around: Ints, scratch: Numbers, scores: Doubles) -> None:
        """Do the work of `gaps.score_candidates`."""
        score_candidates_sharing_context(tables, around, scratch, scores)


class NextWord(NamedTuple):
    """A window scores log P(its last word | the others): its −F, less that of its history."""

    backward: bool
    direct: Ints  # the hashed n-gram weights: each slot's weight << 16 | its tag
    direct_order: int
    after_word: Shorts  # see `one_word_history_weights`

    def padding(self, order: int, bos: bool, eos: bool) -> tuple[int, int, int]:
        if self.backward:
            bos, eos = eos, bos
        return BOS if bos else NO_HISTORY, order - 1, int(eos)

    def needs_lookahead(self) -> bool:
        return False

    def hidden_term(
        self, tables: Tables, ids: Ints, at: int, source: Contexts | None, context: int
    ) -> float:
        history = window_cells(tables, ids, at, tables.history_cells)
        last = window_cells(tables, ids, at + len(history), tables.last_cells)
        with_word = without_word = tables.empty_sum()
        lane = 0
        while lane < tables.rows.shape[1]:
            units = first_units(tables, source, context, lane)
            units = tables.add_rows(units, history, lane)
            without_word = tables.add_units(without_word, units)
            units = tables.add_rows(units, last, lane)
            with_word = tables.add_units(with_word, units)
            lane = opaque(lane + tables.lanes())
        return tables.difference(with_word, without_word)

    def float64_hidden_term(
        self, tables: Tables, ids: Ints, at: int, source: Contexts | None, context: int
    ) -> float:
        whole = float64_softplus_sum(tables, ids, at, len(tables.first_cells), source, context)
        return whole - float64_softplus_sum(
            tables, ids, at, len(tables.history_cells), source, context
        )

    def ngram_weights(self, tables: Tables, ids: Ints, at: int) -> float:
        last, factors = at + len(tables.history_cells), len(tables.last_cells)
        word, key, size = ids[np.uint64(last)], np.uint64(0), len(self.direct)
        total = np.int64(self.after_word[np.uint64(ids[np.uint64(last - factors)])])
        for back in range(1, len(tables.first_cells) // factors):  # a constant, so it unrolls
            if back >= self.direct_order:
                break
            key = extend_history(key, ids[np.uint64(last - back * factors)])
            total += stored_weight(self.direct[ngram_slot(key, word, size)], key)
            if back > 1:
                total += stored_weight(self.direct[ngram_slot(key, ANY_WORD, size)], key)
        return float(total * NGRAM_WEIGHT_SCALE)

    def prefetch_ngram_weights(self, tables: Tables, ids: Ints, at: int) -> None:
        last, factors = at + len(tables.history_cells), len(tables.last_cells)
        word, key, size = ids[np.uint64(last)], np.uint64(0), len(self.direct)
        for back in range(1, len(tables.first_cells) // factors):
            if back >= self.direct_order:
                break
            key = extend_history(key, ids[np.uint64(last - back * factors)])
            prefetch(self.direct, ngram_slot(key, word, size))
            if back > 1:
                prefetch(self.direct, ngram_slot(key, ANY_WORD, size))

    def capped(self, score: float) -> float:
        # Training only makes the probabilities sum to about 1, so a likely word can exceed 1.
        return min(score, 0.0)

    def fill_gap(self, tables: Tables, around: Ints, scratch: Numbers, scores: Doubles) -> None:
        score_each_candidate(tables, around, scores)


def kernel_formula(
    formula: Formula, direct: Shorts, direct_order: int, after_word: Shorts
) -> FreeEnergy | NextWord:
    """Return a model's formula in the form that kernels take."""
    if formula.is_probability:
        return NextWord(
            formula.backward, direct.reshape(-1).view(np.int32), direct_order, after_word
        )
    return FreeEnergy()
