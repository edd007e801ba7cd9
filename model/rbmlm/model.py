"""The learned parameters of every kind of model, and how they fold into W, a and b."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from rbmlm.arrays import Doubles, Floats, Ints, Longs, Numbers, Shorts
from rbmlm.formulas import FREE_ENERGY, Formula
from rbmlm.limits import BOS, EOS
from rbmlm.precision import Precision
from rbmlm.text.settings import TextSettings

WORDS, CLASSES, ENDINGS, BEGINNINGS = "words", "classes", "endings", "beginnings"
NGRAM_WEIGHT_SCALE = 1 / 2048
LINK_COUNT_SCALE = 1 / 16
NO_WORD = BOS  # in a lexicon, the partner of a word that is not aligned
MAX_JUMP = 7
_CHUNK_WEIGHTS = 1 << 21


def no_ngram_weights() -> Shorts:
    """Return the table of a model that has none."""
    return np.empty((0, 2), np.int16)


@dataclass
class SubBlock:
    """One softmax group of visible units at each position: words, their classes or their spelling.

    With `projections` it has shared embeddings: W[u, k] = projections[k] @ weights[u].
    """

    role: str  # WORDS, CLASSES, ENDINGS or BEGINNINGS
    factor: int  # the vocabulary that it reads
    units: Ints  # [V]: each word's unit
    weights: Numbers  # [units, N, H], or embeddings [units, d]
    biases: Floats  # [units, N], or [units, 1] with embeddings
    projections: Floats | None = None  # [N, H, d]

    def folded_weights(self, words: slice | Ints) -> Doubles:
        """Return this sub-block's part of W, [words, N, H]."""
        rows = self.weights[self.units[words]].astype(np.float64)
        if self.projections is None:
            return rows
        return np.tensordot(rows, self.projections.astype(np.float64), (1, 2))


@dataclass
class Aligner:
    """What training learned about which words translate which. `kernels.source` applies it."""

    # [pairs, 3]: a source word, a target word, and how often they are linked, in LINK_COUNT_SCALE
    lexicon: Ints
    # [2, 2 × MAX_JUMP + 1]: the probability of each distance between one alignment link and the
    # next, in the source and in the target. The remaining probability is spread over all positions.
    jumps: Floats


@dataclass
class Source:
    """The part of a likelihood model that reads the sentence to be translated."""

    # Its order is SOURCE_WINDOW, and its rows are added to those of each word's history.
    window: "Model"
    aligner: Aligner
    # The window starts at the source word of the word before. Otherwise it is centred on the
    # word's own, which tells the model more, but also favours a wrong translation.
    ahead: bool = False


@dataclass(repr=False)
class Model:
    """A model's learned parameters, as `read_model` returns them.

    Its fields follow the model file, and may change between releases. To score, use `load`.
    """

    order: int
    vocabularies: list[list[str]]  # for each factor; each starts with <unk>, <s>, </s>
    sub_blocks: list[SubBlock]
    hidden_bias: Floats  # [H]
    offsets: list[Doubles]  # for each factor, [V, N]: what training's last step adds to a
    counts: list[Longs]  # for each factor, [V]: how often training saw each word
    text: TextSettings = field(default_factory=TextSettings)
    training: dict[str, Any] = field(default_factory=dict)
    formula: Formula = FREE_ENERGY
    # A likelihood model's hashed weights of n-grams of 2 to `direct_order` words, [2^n, 2]: the tag
    # of the history that owns the slot, or 0; and its weight, in NGRAM_WEIGHT_SCALE.
    direct: Shorts = field(default_factory=no_ngram_weights)
    direct_order: int = 0
    source: Source | None = None
    precision: Precision = field(default_factory=Precision)

    def __new__(cls, *values: object, **_: object) -> Self:
        # KenLM's users write Model("en.rbm").
        if values and isinstance(values[0], str | bytes | os.PathLike):
            name = repr(os.fsdecode(values[0]))
            raise TypeError(
                f"rbmlm.Model holds a model's weights, and opens no file. To score, use "
                f"rbmlm.load({name}); for KenLM's methods, rbmlm_adapters.kenlm.Model({name}); for "
                f"the weights, rbmlm.read_model({name})"
            )
        return super().__new__(cls)

    def __repr__(self) -> str:
        sizes = " + ".join(f"{len(words):,}" for words in self.vocabularies)
        return (
            f"<{type(self).__name__}: {self.formula.name}, order {self.order}, "
            f"{self.hidden} hidden units, a vocabulary of {sizes}>"
        )

    def reading_settings(self) -> TextSettings:
        """Return `text`, with the letter case in which the model reads."""
        return self.text.for_vocabularies(self.vocabularies)

    @property
    def hidden(self) -> int:
        """H, the number of hidden units."""
        return len(self.hidden_bias)

    def folded_weights(self, factor: int = 0, words: slice | Ints = slice(None)) -> Floats:
        """Return W, [words, N, H]."""
        parts = [block.folded_weights(words) for block in self.sub_blocks if block.factor == factor]
        return self.precision.decode(sum(parts[1:], parts[0]))

    def folded_chunks(self, factor: int) -> Iterator[tuple[slice, Floats]]:
        """Yield runs of words, each with its W. Folding all at once would take much memory."""
        size = max(1, _CHUNK_WEIGHTS // (self.order * self.hidden))
        for start in range(0, len(self.vocabularies[factor]), size):
            words = slice(start, start + size)
            yield words, self.folded_weights(factor, words)

    def folded_biases(self, factor: int = 0, *, adjusted: bool = True) -> Doubles:
        """Return a, [V, N], with or without the offsets."""
        total = self.offsets[factor].copy() if adjusted else np.zeros_like(self.offsets[factor])
        for block in self.sub_blocks:
            if block.factor == factor:
                total += block.biases[block.units]
        return total

    def word_shares(self, factor: int = 0) -> Doubles:
        """Return each word's share of the training text, [V]. Padding has none."""
        counts = self.counts[factor] + 1e-9  # equal shares, if nothing was counted
        counts[[BOS, EOS]] = 0
        shares: Doubles = counts / counts.sum()
        return shares
