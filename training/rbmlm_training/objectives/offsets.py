"""The last step of training: offsets to `a` that penalise unknown words and centre the score."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from rbmlm.arrays import Ints
from rbmlm.limits import BOS, EOS, NOT_WORDS, UNK
from rbmlm.model import Model
from rbmlm.tables.folded_model import FoldedModel
from rbmlm_training.data.corpus import Corpus, Sentences, window_starts
from rbmlm_training.data.spelling import spelling_blocks
from rbmlm_training.data.vocabulary import Vocabulary
from rbmlm_training.objectives.mean_score import BASE_SCORE, restore_mean_score

_CENTRING_TOKENS = 1_000_000
_PROBE_POSITIONS = 5000
_TYPICAL_WORDS = 2000


def with_offsets(
    model: Model,
    corpus: Corpus,
    counts: Sequence[Counter[str]],
    *,
    unknown_penalties: int,
    penalize_spelled: bool = True,
) -> Model:
    """Return the model with its offsets set. `counts` has each factor's words in the corpus.

    An unknown word's penalty is `unknown_penalties` times the entropy of the words that `<unk>`
    stands for. With `penalize_spelled`, a word that is known only by its spelling gets it too. An
    adapted model keeps its base's offsets and mean score, since a small new text is too little to
    estimate them from.
    """
    if is_spelled := bool(spelling_blocks(model)):
        make_unknown_typical(model)
    vocabs = [Vocabulary.of(model, factor) for factor in range(len(model.offsets))]
    if is_spelled and not penalize_spelled:
        words, own = vocabs[0].words, np.arange(len(vocabs[0].words), dtype=np.int32)
        vocabs[0] = Vocabulary(words, np.where(model.counts[0] > 0, own, vocabs[0].units))
    if base_score := model.training.pop(BASE_SCORE, None):
        for offsets, vocab in zip(model.offsets, vocabs, strict=True):
            is_known = vocab.units[EOS + 1 :, None] != UNK
            offsets[EOS + 1 :] = np.where(is_known, offsets[EOS + 1 :].max(axis=0), offsets[UNK])
        restore_mean_score(model, base_score)
        return model
    model = dataclasses.replace(model, offsets=[np.zeros_like(part) for part in model.offsets])
    folded = FoldedModel.from_model(model)
    text = corpus.sentences(corpus.sample(_CENTRING_TOKENS, held_out_too=True), model.order)
    ids = corpus.words[text.padded]
    for factor, (offsets, vocab) in enumerate(zip(model.offsets, vocabs, strict=True)):
        penalty = max(
            unknown_penalties * unknown_entropy(vocab, counts[factor]),
            _lead_over_rare_words(folded, ids, text, factor, vocab, counts[factor]),
        )
        offsets[vocab.units == UNK] = -penalty / model.order
    _centre(model, folded, ids, text)
    return model


def make_unknown_typical(model: Model) -> None:
    """Give `<unk>` the rarest words' mean row, wherever its own was never trained."""
    for block in model.sub_blocks:
        counts = model.counts[block.factor]
        seen = EOS + 1 + np.flatnonzero(counts[EOS + 1 :])
        if len(seen) and not counts[block.units == block.units[UNK]].any():
            rarest = seen[counts[seen] == counts[seen].min()]
            units = block.units[rarest[:: 1 + len(rarest) // _TYPICAL_WORDS]]
            for array in (block.weights, block.biases):
                array[block.units[UNK]] = array[units].mean(axis=0)


def unknown_entropy(vocab: Vocabulary, counts: Counter[str]) -> float:
    """Return the entropy of the words that `<unk>` stands for.

    Each literal `<unk>` in the corpus counts as a different word that was seen once.
    """
    own = {word for word, unit in zip(vocab.words, vocab.units, strict=True) if unit > EOS}
    rare = [n for word, n in counts.items() if word not in own and word not in NOT_WORDS]
    total = sum(rare) + sum(counts[word] for word in NOT_WORDS - own)
    return math.log(total) - sum(n * math.log(n) for n in rare) / total if total else 0.0


def _lead_over_rare_words(
    folded: FoldedModel,
    ids: Ints,
    text: Sentences,
    factor: int,
    vocab: Vocabulary,
    counts: Counter[str],
) -> float:
    """Return by how much `<unk>` outscores the rarest words, put in the same random positions.

    The entropy alone is not enough where `<unk>` was seldom or never trained.
    """
    order, generator = folded.order, np.random.default_rng(0)
    frequencies = np.array([counts[word] for word in vocab.words])
    seen = np.flatnonzero((vocab.units > EOS) & (frequencies > 0))
    if not len(seen):
        return 0.0
    rare = seen[np.argsort(frequencies[seen], kind="stable")[: 1 + len(seen) // 10]]
    positions = generator.choice(
        np.flatnonzero(~np.isin(text.padded, (BOS, EOS))), _PROBE_POSITIONS
    )
    around = ids[positions[:, None] + np.arange(1 - order, order)]
    lengths = np.full(len(positions), 2 * order - 1, np.int32)
    means = []
    for word in (UNK, generator.choice(rare, len(positions))):
        around[:, order - 1, factor] = word
        means.append(folded.score(around.ravel(), lengths, False, False, False)[0].mean())
    never_trained = frequencies[seen].sum() == counts.total()
    return float(means[0] - means[1] + never_trained * math.log(1 + frequencies[rare].mean()))


def _centre(model: Model, folded: FoldedModel, ids: Ints, text: Sentences) -> None:
    """Give mean 0 to the unpadded n-grams, and to each opening and each closing window.

    In a short sentence one window both opens and closes, so the offsets are solved for together.
    """
    order, edge = model.order, model.order - 1
    whole = np.array([len(ids)], np.int32)
    starts = window_starts(text, order)
    scores = folded.score(ids.ravel(), whole, False, False, True)[1][starts]
    openers, closers = np.zeros(len(starts), np.int8), np.zeros(len(starts), np.int8)
    for position in range(order):
        openers += text.padded[starts + position] == BOS
        closers += text.padded[starts + position] == EOS
        for factor, offsets in enumerate(model.offsets):
            scores += offsets[ids[starts + position, factor], position]

    groups = [(openers == 0) & (closers == 0)]
    groups += [padding == count for padding in (openers, closers) for count in range(1, order)]
    # The unknowns: a shift of every n-gram; a[<s>, k] for k < N − 1; a[</s>, N − 1 − k] likewise.
    present = [
        np.ones(len(starts), bool),
        *(padding > k for padding in (openers, closers) for k in range(edge)),
    ]
    groups = [group for group in groups if group.any()]
    system = [[flags[group].mean() for flags in present] for group in groups]
    solution = np.linalg.lstsq(system, [-scores[group].mean() for group in groups], rcond=None)[0]
    model.offsets[0] += solution[0] / order
    model.offsets[0][BOS, :edge] += solution[1:order]
    model.offsets[0][EOS, :0:-1] += solution[order:]
