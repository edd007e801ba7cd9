"""A model folded into the flat arrays that the kernels read, and the calls that run them."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rbmlm.arrays import Bytes, Doubles, Floats, Ints, aligned_zeros, whole_vectors
from rbmlm.container import Tensors
from rbmlm.interface import window_counts
from rbmlm.kernels.scoring import MAX_REACH, Tables, score_sentences
from rbmlm.kernels.words import WordIndex, encode_lines, index_words
from rbmlm.limits import BOS, EOS, UNK
from rbmlm.model import Model
from rbmlm.text.lines import count_lines, join_lines

_FOLD_FLOATS = 1 << 21
_NO_SCORES = np.empty(0)


class Encoded(NamedTuple):
    """Sentences as ids."""

    ids: Ints  # [words × factors]
    lengths: Ints  # [sentences], in words
    unknown_counts: Ints  # [sentences]


def fold(model: Model) -> Tensors:
    """Return all that scoring needs, in the form that the cache stores."""
    order, hidden = model.order, model.hidden
    first_rows = np.cumsum([0, *map(len, model.vocabularies)])
    rows = aligned_zeros(first_rows[-1], order, whole_vectors(hidden))
    sides = np.empty((first_rows[-1], order, 2))
    chunk = max(1, _FOLD_FLOATS // (order * hidden))
    for factor, (first, stop) in enumerate(itertools.pairwise(first_rows)):
        sides[first:stop, :, 0] = model.folded_biases(factor)
        for start in range(0, stop - first, chunk):
            weights = model.folded_weights(factor, slice(start, start + chunk))
            words = slice(first + start, first + start + len(weights))
            rows[words, :, :hidden] = weights
            sides[words, :, 1] = np.abs(weights).max(axis=2)

    bias = model.hidden_bias.astype(np.float64)
    in_logs = bool(sides[..., 1].max() > MAX_REACH)  # exp(W) itself would not fit a float32
    if in_logs:
        sides[..., 1] = np.inf
    else:
        sides[: first_rows[1], 0, 1] += np.abs(bias).max()
        for start in range(0, len(rows), chunk):
            rows[start : start + chunk] = np.exp(rows[start : start + chunk], dtype=np.float64)
    exp_bias = aligned_zeros(whole_vectors(hidden))
    exp_bias[:hidden] = np.exp(np.minimum(bias, MAX_REACH))

    spellings = np.frombuffer(b"".join(map(join_lines, model.vocabularies)), np.uint8)
    index = empty_index(spellings, int(first_rows[-1]))
    index_words(index)
    return {
        "rows": rows,
        "sides": sides,
        "exp_bias": exp_bias,
        "bias": bias,
        "in_logs": np.array([in_logs]),
        "first_rows": first_rows,
        **index._asdict(),
    }


def empty_index(spellings: Bytes, words: int) -> WordIndex:
    """Return a table with room for so many words."""
    slots = np.zeros((1 << (2 * words).bit_length(), 2), np.uint64)
    return WordIndex(slots, spellings, np.empty(words, np.int64))


class FoldedModel:
    """Runs the kernels over folded arrays. It trusts its input; `LocalScorer` checks it."""

    def __init__(self, arrays: Tensors, columns: Sequence[int]) -> None:
        for array in arrays.values():  # mapped or not, one compiled signature
            array.flags.writeable = False
        self.order: int = arrays["rows"].shape[1]
        self.first_rows = arrays["first_rows"]
        self.factors = len(self.first_rows) - 1
        self.index = WordIndex(*(arrays[name] for name in WordIndex._fields))
        self.tables = Tables(
            rows=arrays["rows"].reshape(-1, arrays["rows"].shape[2]),
            sides=arrays["sides"].reshape(-1, 2),
            exp_bias=arrays["exp_bias"],
            bias=arrays["bias"],
            first_cells=tuple(
                (np.arange(self.order)[:, None] + self.first_rows[:-1] * self.order)
                .ravel()
                .tolist()
            ),
            order=self.order,
            in_logs=bool(arrays["in_logs"][0]),
        )
        self._columns = np.array(columns, np.int64)

    @classmethod
    def from_model(cls, model: Model) -> "FoldedModel":
        """Fold a model in memory, with no cache."""
        return cls(fold(model), model.text.factors)

    def vocabulary(self, factor: int) -> list[str]:
        """Return one factor's words, in the order of their ids."""
        words = self.index.spellings.tobytes().decode().split("\n")
        return words[self.first_rows[factor] : self.first_rows[factor + 1]]

    def encode(self, lines: bytes, *, keep_markers: bool = False, missing: int = UNK) -> Encoded:
        """Look up the words of normalised lines, each ended by a line feed."""
        ids = np.empty(len(lines) // 2 * self.factors, np.int32)
        count = count_lines(lines)
        lengths, unknown_counts = np.empty(count, np.int32), np.empty(count, np.int32)
        text = np.frombuffer(lines, np.uint8)
        written = encode_lines(
            self.index,
            self.first_rows,
            self._columns,
            text,
            keep_markers,
            missing,
            ids,
            lengths,
            unknown_counts,
        )
        return Encoded(ids[:written], lengths, unknown_counts)

    def score(
        self, ids: Ints, lengths: Ints, bos: bool, eos: bool, details: bool
    ) -> tuple[Doubles, Doubles]:
        """Return the scores of the sentences and, with `details`, of all their n-grams."""
        bos, eos = bool(bos), bool(eos)
        padded = np.empty(len(ids) + 2 * self.order * self.factors, np.int32)
        totals = np.empty(len(lengths))
        ngram_scores = _NO_SCORES
        if details:
            ngram_scores = np.empty(window_counts(lengths, self.order, bos, eos).sum())
        score_sentences(self.tables, ids, lengths, bos, eos, padded, totals, ngram_scores)
        return totals, ngram_scores

    def padded(self, tokens: Ints) -> Ints:
        """Return a sentence of tokens [L, factors] as flat ids, with its padding."""
        edge = (self.order - 1) * self.factors
        return np.pad(tokens.ravel(), edge, constant_values=(BOS, EOS))

    def gap_scratch(self) -> tuple[Ints, Floats]:
        """Return the `around` and `context` arrays of `score_candidates`."""
        around = np.empty((2 * self.order - 1) * self.factors, np.int32)
        return around, aligned_zeros(self.order, self.tables.rows.shape[1])
