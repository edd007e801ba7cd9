"""From counted text to an untrained model: its vocabularies, sub-blocks and first weights."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from rbmlm.arrays import Doubles, Ints, Longs
from rbmlm.errors import InputError
from rbmlm.limits import BOS, EOS, RESERVED_WORDS, UNK
from rbmlm.model import CLASSES, WORDS, Model, SubBlock
from rbmlm.text.settings import TextSettings
from rbmlm_training.classes import ClassInducer
from rbmlm_training.corpus import Corpus
from rbmlm_training.options import DEFAULT_CLASSES, TrainingOptions
from rbmlm_training.vocabulary import choose_words

_WEIGHT_SCALE = 0.1
_HIDDEN_BIAS = -1.0
_TINY_TOKENS = 20_000


@dataclasses.dataclass
class Lexicon:
    """One factor's words, and the word unit of each: UNK for those without weights of their own."""

    words: list[str]
    units: Ints

    @classmethod
    def of(cls, model: Model, factor: int) -> "Lexicon":
        """Return a trained model's lexicon."""
        words = model.vocabularies[factor]
        own = (b.units for b in model.sub_blocks if (b.factor, b.role) == (factor, WORDS))
        return cls(words, next(own, np.arange(len(words), dtype=np.int32)))

    def extended(self, trained: Sequence[str], others: Iterable[str] = ()) -> "Lexicon":
        """Add words that get weights, and others that only get an id."""
        words = list(dict.fromkeys(itertools.chain(self.words, trained, others)))
        units = np.pad(self.units, (0, len(words) - len(self.units)))
        ids = Lexicon(words, units).ids(trained)
        new = ids[units[ids] == UNK]
        units[new] = units.max() + 1 + np.arange(len(new))
        return Lexicon(words, units)

    def ids(self, spellings: Sequence[str]) -> Ints:
        """Look up words. Inside a line, `<s>` and `</s>` are unknown."""
        index = {word: number for number, word in enumerate(self.words) if number > EOS}
        return np.array([index.get(word, UNK) for word in spellings], np.int32)


def choose_lexicons(
    counts: Sequence[Counter[str]],
    options: TrainingOptions,
    listed: Collection[str] | None = None,
    class_maps: Sequence[Mapping[str, str]] = (),
    base: Model | None = None,
) -> list[Lexicon]:
    """Choose each factor's words. The user's list and class maps are about the first factor."""
    lexicons = []
    for factor, factor_counts in enumerate(counts):
        only = None if factor else listed
        trained = choose_words(factor_counts, options.vocab_size, options.min_count, only)
        others = () if factor else itertools.chain(listed or (), *class_maps)
        empty = Lexicon(list(RESERVED_WORDS), np.arange(len(RESERVED_WORDS), dtype=np.int32))
        lexicons.append((Lexicon.of(base, factor) if base else empty).extended(trained, others))
    if lexicons[0].units.max() == EOS:
        raise InputError(
            "no word of the corpus is in the vocabulary; check --min-count and --vocab"
        )
    return lexicons


def unit_counts(block: SubBlock, corpus: Corpus, order: int) -> Doubles:
    """Return how often each unit fills a position of a training n-gram, on average."""
    counts = corpus.counts.astype(np.float64)
    counts[[BOS, EOS]] = corpus.counts[EOS] * (order - 1) / 2
    return np.bincount(
        block.units[corpus.words[:, block.factor]], counts, len(block.weights)
    ).astype(np.float64)


def new_model(
    lexicons: Sequence[Lexicon],
    class_maps: Sequence[Mapping[str, str]],
    corpus: Corpus,
    options: TrainingOptions,
    text: TextSettings,
) -> Model:
    """Return a model with small random weights and unigram biases."""
    maps = [(WORDS, factor, lexicon.units) for factor, lexicon in enumerate(lexicons)]
    maps += [(CLASSES, 0, _class_units(lexicons[0].words, classes)) for classes in class_maps]
    sizes = (
        options.classes if options.classes is not None else () if class_maps else DEFAULT_CLASSES
    )
    if any(sizes):
        inducer = ClassInducer(corpus, lexicons[0].units)
        maps += [(CLASSES, 0, inducer.induce(size)) for size in sizes if size]
    if options.class_only:
        del maps[0]
        if not any(role == CLASSES for role, _, _ in maps):
            raise InputError("--class-only needs --classes or --class-file")

    order, hidden, generator = options.order, options.hidden, np.random.default_rng(options.seed)

    def noise(scale: float, *shape: int) -> np.ndarray:
        return np.float32(scale) * generator.standard_normal(shape, np.float32)

    blocks: list[SubBlock] = []
    for role, factor, units in maps:
        count, size = int(units.max()) + 1, options.embedding_size
        if size and not blocks:
            weights, biases = noise(_WEIGHT_SCALE, count, size), np.zeros((count, 1), np.float32)
            block = SubBlock(
                role, factor, units, weights, biases, noise(size**-0.5, order, hidden, size)
            )
        else:
            weights, biases = (
                noise(_WEIGHT_SCALE, count, order, hidden),
                np.zeros((count, order), np.float32),
            )
            block = SubBlock(role, factor, units, weights, biases)
        frequencies = unit_counts(block, corpus, order) + 0.5
        log_unigram = np.log(frequencies / frequencies.sum())[:, None]
        if options.objective != "sentence":
            block.biases += log_unigram
        elif not blocks:  # a word passes through all N positions of all its sub-blocks
            block.biases += log_unigram / order
            # Windows start with high scores, and undoing that trains better than starting at 0.
            # A tiny corpus gives too few steps for it.
            if corpus.counts.sum() < _TINY_TOKENS:
                block.biases -= hidden * np.logaddexp(0, _HIDDEN_BIAS) / order
        blocks.append(block)
    return Model(
        order=order,
        vocabularies=[lexicon.words for lexicon in lexicons],
        sub_blocks=blocks,
        hidden_bias=np.full(hidden, _HIDDEN_BIAS, np.float32),
        offsets=[np.zeros((len(lexicon.words), order)) for lexicon in lexicons],
        counts=_word_counts(lexicons, corpus),
        text=text,
    )


def _word_counts(lexicons: Sequence[Lexicon], corpus: Corpus) -> list[Longs]:
    return [
        np.bincount(ids, corpus.counts, len(lexicon.words)).astype(np.int64)
        for ids, lexicon in zip(corpus.words.T, lexicons, strict=True)
    ]


def _class_units(words: Sequence[str], classes: Mapping[str, str]) -> Ints:
    """Words that the map lacks share `<unk>`'s class."""
    labels = {
        label: unit
        for unit, label in enumerate(dict.fromkeys(classes.values()), len(RESERVED_WORDS))
    }
    units = np.array(
        [labels[classes[word]] if word in classes else UNK for word in words], np.int32
    )
    units[[BOS, EOS]] = BOS, EOS
    return units


def grown_model(base: Model, lexicons: Sequence[Lexicon], corpus: Corpus) -> Model:
    """Add new words to a trained model. Each starts as a share of `<unk>`, in its best class."""
    blocks = []
    for block in base.sub_blocks:
        lexicon = lexicons[block.factor]
        if block.role == CLASSES:
            known = np.pad(
                block.units, (0, len(lexicon.words) - len(block.units)), constant_values=-1
            )
            units = ClassInducer(corpus, lexicon.units).extend(known, len(block.weights))
            blocks.append(dataclasses.replace(block, units=units))
            continue
        old = len(block.weights)
        sources = np.pad(np.arange(old), (0, lexicon.units.max() + 1 - old), constant_values=UNK)
        grown = dataclasses.replace(
            block, units=lexicon.units, weights=block.weights[sources], biases=block.biases[sources]
        )
        counts = unit_counts(grown, corpus, base.order)
        grown.biases[old:] += (
            np.log(counts[old:, None] / (counts[old:].sum() + counts[UNK])) / base.order
        )
        blocks.append(grown)
    return dataclasses.replace(
        base,
        vocabularies=[lexicon.words for lexicon in lexicons],
        sub_blocks=blocks,
        offsets=[np.zeros((len(lexicon.words), base.order)) for lexicon in lexicons],
        counts=[
            new + np.pad(old, (0, len(new) - len(old)))
            for old, new in zip(base.counts, _word_counts(lexicons, corpus), strict=True)
        ],
    )
