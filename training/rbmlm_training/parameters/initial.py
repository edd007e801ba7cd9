"""The model that a run starts from: a new one, or a trained one grown by new words."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from rbmlm.arrays import Ints, Longs
from rbmlm.errors import InputError
from rbmlm.limits import BOS, EOS, RESERVED_WORDS, SOURCE_WINDOW, UNK
from rbmlm.model import CLASSES, WORDS, Model, SubBlock
from rbmlm.text.settings import TextSettings
from rbmlm_training.data.class_induction import ClassInducer
from rbmlm_training.data.corpus import Corpus
from rbmlm_training.data.spelling import AFFIXES, affix_units, extended_units
from rbmlm_training.data.vocabulary import Vocabulary
from rbmlm_training.objectives.base import Objective
from rbmlm_training.options import DEFAULT_CLASSES, TrainingOptions

_WEIGHT_SCALE = 0.1
_HIDDEN_BIAS = -1.0


def new_model(
    vocabs: Sequence[Vocabulary],
    class_maps: Sequence[Mapping[str, str]],
    corpus: Corpus,
    options: TrainingOptions,
    text: TextSettings,
    induced: dict[int, Ints],
) -> Model:
    """Return a model with small random weights, and visible biases of 0.

    `induced` caches the induced class maps, by their number of classes, for other models of the
    same text.
    """
    maps = [(WORDS, factor, vocab.units) for factor, vocab in enumerate(vocabs)]
    maps += [(CLASSES, 0, _class_units(vocabs[0].words, classes)) for classes in class_maps]
    default_sizes = () if class_maps else DEFAULT_CLASSES
    sizes = default_sizes if options.classes is None else options.classes
    _induce_missing(corpus, vocabs[0].units, sizes, induced)
    maps += [(CLASSES, 0, induced[size][vocabs[0].units]) for size in sizes if size]
    if options.spelling:
        maps += [(role, 0, affix_units(vocabs[0].words, role)) for role in AFFIXES]
    if options.class_only:
        del maps[0]
        if not any(role == CLASSES for role, _, _ in maps):
            raise InputError("--class-only needs --classes or --class-file")

    order, hidden, generator = options.order, options.hidden, np.random.default_rng(options.seed)

    def noise(scale: float, *shape: int) -> np.ndarray:
        values = generator.standard_normal(shape, np.float32)
        values *= np.float32(scale)
        return values

    blocks: list[SubBlock] = []
    for role, factor, units in maps:
        count, size = int(units.max()) + 1, options.embedding_size
        if size and not blocks:
            weights, biases = noise(_WEIGHT_SCALE, count, size), np.zeros((count, 1), np.float32)
            projections = noise(size**-0.5, order, hidden, size)
        else:
            weights, projections = noise(_WEIGHT_SCALE, count, order, hidden), None
            biases = np.zeros((count, order), np.float32)
        blocks.append(SubBlock(role, factor, units, weights, biases, projections))
    return Model(
        order=order,
        vocabularies=[vocab.words for vocab in vocabs],
        sub_blocks=blocks,
        hidden_bias=np.full(hidden, _HIDDEN_BIAS, np.float32),
        offsets=[np.zeros((len(vocab.words), order)) for vocab in vocabs],
        counts=_word_counts(vocabs, corpus),
        text=text,
    )


def new_source_window(
    vocab: Vocabulary, corpus: Corpus, options: TrainingOptions, text: TextSettings
) -> Model:
    """Return small random rows for the source's words. They have no b of their own."""
    seed = options.seed ^ 1 << 62  # so that the rows differ from the target's
    shape = dataclasses.replace(
        options, order=SOURCE_WINDOW, embedding_size=0, class_only=False, seed=seed
    )
    window = new_model([vocab], (), corpus, shape, text, {})
    window.hidden_bias[:] = 0
    return window


def _induce_missing(
    corpus: Corpus, units: Ints, sizes: Sequence[int], induced: dict[int, Ints]
) -> None:
    if missing := set(sizes) - {0, *induced}:
        inducer, first_words = ClassInducer(corpus, units), np.unique(units, return_index=True)[1]
        induced |= {size: inducer.induce(size)[first_words] for size in missing}


def _word_counts(vocabs: Sequence[Vocabulary], corpus: Corpus) -> list[Longs]:
    return [
        np.bincount(ids, corpus.counts, len(vocab.words)).astype(np.int64)
        for ids, vocab in zip(corpus.words.T, vocabs, strict=True)
    ]


def _class_units(words: Sequence[str], classes: Mapping[str, str]) -> Ints:
    """Words that the map lacks share `<unk>`'s class."""
    labels = dict.fromkeys(classes.values())
    unit_of = {label: unit for unit, label in enumerate(labels, len(RESERVED_WORDS))}
    units = np.array([unit_of[classes[w]] if w in classes else UNK for w in words], np.int32)
    units[[BOS, EOS]] = BOS, EOS
    return units


def grown_model(
    base: Model, vocabs: Sequence[Vocabulary], corpus: Corpus, objective: Objective
) -> Model:
    """Add new words to a trained model. Each starts from `<unk>`'s weights, in its best class."""
    blocks = []
    for block in base.sub_blocks:
        vocab, grown = vocabs[block.factor], dataclasses.replace(block)
        if block.role in AFFIXES:
            grown.units = extended_units(vocab.words, block)
        elif block.role == CLASSES:
            known = np.append(block.units, np.full(len(vocab.words) - len(block.units), -1))
            inducer = ClassInducer(corpus, vocab.units)
            grown.units = inducer.extend(known.astype(np.int32), len(block.weights))
        else:
            rows = _old_or_unk(len(block.weights), vocab.units.max() + 1)
            grown.units, grown.weights = vocab.units, block.weights[rows]
            grown.biases = block.biases[rows]
            objective.start_new_words(grown, len(block.weights), corpus, base.order)
        blocks.append(grown)
    return dataclasses.replace(
        base,
        vocabularies=[vocab.words for vocab in vocabs],
        sub_blocks=blocks,
        offsets=[
            old[_old_or_unk(len(old), len(new.words))]
            for old, new in zip(base.offsets, vocabs, strict=True)
        ],
        counts=[
            new + np.pad(old, (0, len(new) - len(old)))
            for old, new in zip(base.counts, _word_counts(vocabs, corpus), strict=True)
        ],
    )


def _old_or_unk(old: int, new: int) -> Longs:
    """Return the indices that extend `old` rows to `new` rows with copies of `<unk>`'s."""
    return np.pad(np.arange(old), (0, new - old), constant_values=UNK)
