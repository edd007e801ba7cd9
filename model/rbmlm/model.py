"""The learned parameters of every kind of model, and how they fold into W, a and b."""

import functools
import os
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from rbmlm.arrays import Doubles, Floats, Ints, Longs, Numbers, Shorts
from rbmlm.formulas import FREE_ENERGY, Formula
from rbmlm.limits import BOS, EOS
from rbmlm.text.settings import TextSettings

WORDS, CLASSES, ENDINGS, BEGINNINGS = "words", "classes", "endings", "beginnings"
DIRECT_STEP = 1 / 2048
LINK_STEP = 1 / 16
QUANTUM = 1 / 512  # a quantised model's weights are whole multiples of this
NO_WORD = BOS  # in a lexicon, the partner of a word that is not aligned
MAX_JUMP = 7

Built = TypeVar("Built")


def no_direct_weights() -> Shorts:
    """Return the table of a model that has none."""
    return np.empty((0, 2), np.int16)


def no_steps() -> Shorts:
    """Return the steps of a model that is not quantised."""
    return np.empty(0, np.int16)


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

    def folded_weights(self, words: slice) -> Doubles:
        """Return this sub-block's part of W, [words, N, H]."""
        rows = self.weights[self.units[words]].astype(np.float64)
        if self.projections is None:
            return rows
        return np.tensordot(rows, self.projections.astype(np.float64), (1, 2))


@dataclass
class Aligner:
    """What training learned about which words translate which. `kernels.source` applies it."""

    # [pairs, 3]: a source word, a target word, and how often they are linked, in steps of LINK_STEP
    lexicon: Ints
    # [2, 2 × MAX_JUMP + 1]: the chance that a link lies so far from the one before, through the
    # source and through the target. With the chance that is left, it lies anywhere.
    jumps: Floats


@dataclass
class Source:
    """The part of a likelihood model that reads the sentence to be translated."""

    # Its order is SOURCE_WINDOW, and its rows are added to those of each word's history.
    window: "Model"
    aligner: Aligner
    # The window starts at the source word of the word before. Otherwise it is centred on the
    # word's own, which tells the model more, and so also flatters a wrong translation.
    ahead: bool = False


def _refusing_paths(kind: type[Built]) -> type[Built]:
    """KenLM's users write Model("en.rbm"), and should hear more than which fields are missing."""
    build = kind.__init__

    @functools.wraps(build)
    def checked(self: Built, *values: Any, **fields: Any) -> None:
        if values and isinstance(values[0], str | bytes | os.PathLike):
            name = repr(os.fsdecode(values[0]))
            raise TypeError(
                f"rbmlm.Model holds a model's weights, and opens no file. To score, use "
                f"rbmlm.load({name}); for KenLM's methods, rbmlm_adapters.kenlm.Model({name}); for "
                f"the weights, rbmlm.read_model({name})"
            )
        build(self, *values, **fields)

    kind.__init__ = checked  # type: ignore[method-assign, assignment]
    return kind


@_refusing_paths
@dataclass(repr=False)
class Model:
    """An RBM language model. Plain text has one factor; `house|NN` has two."""

    order: int
    vocabularies: list[list[str]]  # for each factor; each starts with <unk>, <s>, </s>
    sub_blocks: list[SubBlock]
    hidden_bias: Floats  # [H]
    offsets: list[Doubles]  # for each factor, [V, N]: what training's last step adds to a
    counts: list[Longs]  # for each factor, [V]: how often training saw each word
    text: TextSettings = field(default_factory=TextSettings)
    training: dict[str, Any] = field(default_factory=dict)
    formula: Formula = FREE_ENERGY
    # A likelihood model's hash table for runs of 2 to `direct_order` words, [2^n, 2]: the tag of
    # the history that owns the entry, or 0; and its weight, in steps of DIRECT_STEP.
    direct: Shorts = field(default_factory=no_direct_weights)
    direct_order: int = 0
    source: Source | None = None
    # In a quantised model, [H]: the quanta in a step of each hidden unit's weights. Each factor
    # then has one sub-block, whose weights are whole numbers of steps.
    steps: Shorts = field(default_factory=no_steps)

    def __repr__(self) -> str:
        sizes = " + ".join(f"{len(words):,}" for words in self.vocabularies)
        return (
            f"<{type(self).__name__}: {self.formula.name}, order {self.order}, "
            f"{self.hidden} hidden units, a vocabulary of {sizes}>"
        )

    @property
    def bits(self) -> int:
        """The size of a weight: 32, or in a quantised model 8 or 16."""
        return 8 * self.sub_blocks[0].weights.itemsize

    @property
    def is_quantized(self) -> bool:
        """Whether the weights are whole numbers of `steps`."""
        return len(self.steps) > 0

    @property
    def has_later_text_rules(self) -> bool:
        """Whether its own text settings or its source's have `TextSettings.has_later_rules`."""
        return self.text.has_later_rules or bool(
            self.source and self.source.window.text.has_later_rules
        )

    def reading_settings(self) -> TextSettings:
        """Return `text`, with the letter case in which the model reads."""
        return self.text.for_vocabularies(self.vocabularies)

    @property
    def step_sizes(self) -> Doubles | float:
        """What the stored weights are multiplied by."""
        return self.steps.astype(np.float64) * QUANTUM if self.is_quantized else 1.0

    @property
    def hidden(self) -> int:
        """H, the number of hidden units."""
        return len(self.hidden_bias)

    def folded_weights(self, factor: int = 0, words: slice = slice(None)) -> Floats:
        """Return W, [words, N, H]."""
        parts = [block.folded_weights(words) for block in self.sub_blocks if block.factor == factor]
        return (sum(parts[1:], parts[0]) * self.step_sizes).astype(np.float32)

    def rounded(self, weights: Numbers) -> Floats:
        """Return the nearest W that this model can hold."""
        if self.is_quantized:
            weights = np.rint(weights / self.step_sizes) * self.step_sizes
        return weights.astype(np.float32)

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
