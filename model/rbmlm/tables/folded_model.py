"""Run the kernels over a folded model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rbmlm.api.sources import NEEDS_SOURCE
from rbmlm.arrays import Doubles, Ints, Numbers, Tensors, aligned_zeros, unnested
from rbmlm.errors import InputError
from rbmlm.formulas import FORMULAS
from rbmlm.kernels.compiler.jit import for_fixed_types
from rbmlm.kernels.decoding import extend_states
from rbmlm.kernels.formulas import kernel_formula
from rbmlm.kernels.rows import BIAS, TABLE_KINDS
from rbmlm.kernels.scoring import empty_score_cache, score_sentences
from rbmlm.kernels.source.alignment import AlignerTables
from rbmlm.kernels.source.contexts import Contexts
from rbmlm.kernels.words import WordIndex
from rbmlm.limits import BOS, EOS, UNK
from rbmlm.model import Model
from rbmlm.tables.building import fold
from rbmlm.tables.vocabulary import Encoded, Vocabulary

_NO_SCORES = np.empty(0)


class SourceSide(NamedTuple):
    """A model's `Source`, folded."""

    window: "FoldedModel"
    aligner: AlignerTables
    ahead: bool


class FoldedModel:
    """Runs the kernels over folded arrays. It trusts its input; `scoring.Engine` checks it."""

    def __init__(self, arrays: Tensors, columns: Sequence[int]) -> None:
        for array in arrays.values():  # read-only like mapped ones, so kernels compile only once
            array.flags.writeable = False
        self.order: int = arrays["rows"].shape[1]
        self.first_rows = arrays["first_rows"]
        self.factors = len(self.first_rows) - 1
        self.index = WordIndex(*(arrays[name] for name in WordIndex._fields))
        kind, code, direct_order = arrays["kinds"].tolist()
        self.formula = next(each for each in FORMULAS.values() if each.code == code)
        self.direct = arrays["direct"]
        first_cells = np.arange(self.order)[:, None] + self.first_rows[:-1] * self.order
        self.tables = TABLE_KINDS[kind](
            rows=arrays["rows"].reshape(-1, arrays["rows"].shape[2]),
            row_numbers=arrays["row_numbers"],
            bias_and_bound=arrays["bias_and_bound"].reshape(-1, 2),
            start=arrays["start"],
            hidden_bias=arrays["hidden_bias"],
            scales=arrays["scales"],
            order=self.order,
            formula=kernel_formula(self.formula, self.direct, direct_order, arrays["after_word"]),
            first_cells=tuple(first_cells.ravel().tolist()),
            history_cells=tuple(first_cells[:-1].ravel().tolist()),
            last_cells=tuple(first_cells[-1].tolist()),
        )
        # Each factor's mean word has an id past the end of its vocabulary.
        mean_ids = self.first_rows[-1] + np.arange(self.factors) - self.first_rows[:-1]
        self.mean_ids = self.formula.unknown_context(mean_ids.astype(np.int32))
        self.source: SourceSide | None = None
        if own := unnested("source.", arrays):
            window = FoldedModel(own, own["columns"].tolist())
            aligner = AlignerTables(**unnested("aligner.", arrays))
            self.source = SourceSide(window, aligner, bool(own["ahead"][0]))
        self.words = Vocabulary(self.index, self.first_rows, columns)
        self._score_sentences = for_fixed_types(score_sentences)
        self._extend_states = for_fixed_types(extend_states)

    @classmethod
    def from_model(cls, model: Model) -> "FoldedModel":
        """Fold a model in memory, with no cache."""
        return cls(fold(model), model.text.factors)

    def vocabulary(self, factor: int) -> list[str]:
        """Return one factor's words, in the order of their ids."""
        words = self.index.spellings.tobytes().decode().split("\n")
        return words[self.first_rows[factor] : self.first_rows[factor + 1]]

    def word(self, number: int) -> str:
        """Return one word of the first factor."""
        stop = self.index.starts[number + 1] if number + 1 < len(self.index.starts) else 0
        return self.index.spellings[self.index.starts[number] : stop - 1].tobytes().decode()

    def encode(self, lines: bytes, *, missing: int = UNK) -> Encoded:
        """Look up the words of normalised lines, each ended by a line feed."""
        return self.words.encode(lines, False, missing)

    def score(
        self,
        ids: Ints,
        lengths: Ints,
        bos: bool,
        eos: bool,
        details: bool,
        source: Contexts | None = None,
    ) -> tuple[Doubles, Doubles]:
        """Return the scores of the sentences and, with `details`, of all their n-grams.

        A phrase that is too short to have an n-gram gets its `estimate`.
        """
        if source is None:
            self.check_needs_no_source()
        bos, eos = bool(bos), bool(eos)
        padded = np.empty(len(ids) + 2 * self.order * self.factors * len(lengths), np.int32)
        totals = np.empty(len(lengths))
        ngram_scores, extra = _NO_SCORES, self.formula.extra_windows(self.order, bos, eos)
        if details:
            ngram_scores = np.empty(np.maximum(lengths.astype(np.int64) + extra, 0).sum())
        ids, lengths = np.ascontiguousarray(ids), np.ascontiguousarray(lengths)
        score_cache = empty_score_cache(len(ids))
        self._score_sentences(
            self.tables, ids, lengths, bos, eos, padded, totals, ngram_scores, source, score_cache
        )
        if extra < 0:
            short = lengths + extra <= 0
            own_ids = ids[np.repeat(short, lengths * self.factors)]
            totals[short] = self.estimate(own_ids, lengths[short])
        return totals, ngram_scores

    def score_ngrams(self, ids: Ints) -> Doubles:
        """Return the scores of single n-grams, which stand end to end in the text's order."""
        self.check_needs_no_source()
        windows = self.formula.windows_as_read(ids.reshape(-1, self.order, self.factors))
        histories = windows[:, :-1].reshape(len(windows), (self.order - 1) * self.factors)
        return self.extend(
            histories, windows[:, -1].ravel(), np.ones(len(windows), np.int32), False
        )[0]

    def padded(self, tokens: Ints) -> Ints:
        """Return a sentence of tokens [L, factors] as flat ids, as it is read, with N − 1 pads."""
        edge = (self.order - 1) * self.factors
        ids = self.formula.in_reading_order(tokens.reshape(-1, self.factors)).ravel()
        return np.pad(ids, edge, constant_values=(BOS, EOS))

    def windows_from(self, sentences: Sequence[Ints], span: int, *, ends: bool) -> Ints:
        """Return the ids of `span` tokens for each word, which is their Nth. `ends` adds `</s>`."""
        runs = []
        for sentence in sentences:
            tokens = self.padded(sentence).reshape(-1, self.factors)
            runs.append(tokens[np.arange(len(sentence) + ends)[:, None] + np.arange(span)])
        return np.concatenate(runs).reshape(-1, span * self.factors)

    def source_side(self) -> SourceSide:
        """Return `source`, or refuse a model that has none."""
        if not self.source:
            raise InputError("this model reads no source; train one with --source")
        return self.source

    def check_needs_no_source(self) -> None:
        """Refuse calls that have no source sentence, if the model reads one."""
        if self.source:
            raise InputError(NEEDS_SOURCE)

    def gap_scratch(self) -> tuple[Ints, Numbers]:
        """Return the `around` and `scratch` arrays of `score_candidates`."""
        around = np.empty((2 * self.order - 1) * self.factors, np.int32)
        return around, self.unit_scratch(self.order)

    def unit_scratch(self, count: int) -> Numbers:
        """Return room for so many sets of hidden units, in the tables' form."""
        return aligned_zeros(count, len(self.tables.start), dtype=self.tables.start.dtype)

    def as_phrases(self, ids: Ints, lengths: Ints) -> Encoded:
        """Make every `<s>` and `</s>` unknown, in place: a phrase may be inside a sentence."""
        ids[ids <= EOS] = UNK
        return Encoded.counting_unknown(ids, lengths, self.factors)

    def extend(
        self, states: Ints, ids: Ints, lengths: Ints, lookahead: bool
    ) -> tuple[Doubles, Ints]:
        """Return the score that each phrase adds to its state, and the states after."""
        scores, after = np.empty(len(states)), np.array(states, np.int32, order="C")
        scratch = np.empty(
            int(lengths.max(initial=0)) * self.factors + 2 * states.shape[1], np.int32
        )
        ids, lengths = np.ascontiguousarray(ids, np.int32), np.ascontiguousarray(lengths, np.int32)
        score_cache = empty_score_cache(after.size + len(ids))
        self._extend_states(
            self.tables,
            after,
            ids,
            lengths,
            self.mean_ids,
            bool(lookahead),
            scratch,
            scores,
            score_cache,
        )
        return scores, after

    def end(self, states: Ints, lookahead: bool) -> Doubles:
        """Return the score of each state's closing n-grams."""
        closers = self.formula.end_windows(self.order)
        ids = np.full(len(states) * closers * self.factors, EOS, np.int32)
        return self.extend(states, ids, np.full(len(states), closers, np.int32), lookahead)[0]

    def estimate(self, ids: Ints, lengths: Ints) -> Doubles:
        """Return what each phrase adds when it stands between mean words."""
        states = np.tile(self.mean_ids, (len(lengths), self.order - 1))
        return self.extend(states, ids, lengths, True)[0]

    def word_rows(self, factor: int, ids: Ints) -> tuple[Numbers, Numbers]:
        """Return some words' rows [words, N, H] in the tables' form, and their a, [words, N]."""
        cells = (self.first_rows[factor] + ids[:, None]) * self.order + np.arange(self.order)
        return self.tables.stored_rows(cells), self.tables.bias_and_bound[cells, BIAS]
