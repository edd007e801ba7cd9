"""What the training kernels compute, in plain float64 numpy. Tests hold the two equal."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from rbmlm import reference
from rbmlm.arrays import Doubles, Floats, Ints
from rbmlm.limits import EOS
from rbmlm.model import Model, SubBlock


def edits(words: list[int], at: int, inserted: Sequence[int]) -> list[list[int]]:
    """Return the sentence with words[at] moved, dropped, and preceded by each inserted word."""
    rest = words[:at] + words[at + 1 :]
    moved = [
        [*rest[:to], words[at], *rest[to:]]
        for to in (at + 1, at + 2, at - 2)
        if 0 <= to < len(words)
    ]
    return [*moved, rest, *([*words[:at], word, *words[at:]] for word in inserted)]


def sentence_loss(
    model: Model,
    token_words: Ints,
    tokens: list[int],
    replacements: Ints,
    inserted: Ints,
    log_q: Floats,
    edit_weight: float,
    hidden_scales: Doubles | float = 1.0,
) -> float:
    """Return one sentence's loss, given the random tokens of each position.

    Under dropout, a hidden unit's scale is 0 if it is left out, and else 1 / (1 − dropout).
    """

    def score(sentence: list[int]) -> float:
        ngrams = reference.windows(token_words[sentence], model.order)
        return -float(reference.free_energy(model, ngrams, hidden_scales).sum())

    def cross_entropy(scores: list[float]) -> float:
        return float(np.logaddexp.reduce(scores) - scores[0])

    loss = 0.0
    for at, token in enumerate(tokens):
        candidates = [token, *replacements[at]]
        replaced = [score([*tokens[:at], each, *tokens[at + 1 :]]) for each in candidates]
        loss += cross_entropy(list(replaced - log_q[candidates].astype(np.float64)))
        edited = [tokens, *edits(tokens, at, list(inserted[at]))]
        loss += edit_weight * cross_entropy(list(map(score, edited)))
    return loss


def likelihood_loss(
    model: Model,
    token_words: Ints,
    tokens: list[int],
    noise: Ints,
    log_q: Floats,
    source_windows: Ints | None = None,
) -> float:
    """Return one sentence's noise-contrastive loss, given the noise tokens that it shares."""
    ngrams = reference.windows(token_words[tokens], model.order)[: len(tokens) + 1]
    loss = 0.0
    for at, (ngram, token) in enumerate(zip(ngrams, [*tokens, EOS], strict=True)):
        seen = None if source_windows is None else source_windows[at]
        candidates = np.array([token, *noise])
        rivals = np.repeat(ngram[None], len(candidates), axis=0)
        rivals[:, -1] = token_words[candidates]
        log_p = reference.uncapped_log_probability(model, rivals, seen)
        odds = log_p - log_q[candidates] - np.log(len(noise))
        loss += np.logaddexp(0, -odds[0]) + np.logaddexp(0, odds[1:]).sum()
    return float(loss)


def unit_distribution(block: SubBlock, position: int, hidden: Floats) -> Doubles:
    """Return p(unit | hidden) at one position of a sub-block."""
    if block.projections is None:
        strengths = block.biases[:, position] + block.weights[:, position] @ hidden
    else:
        strengths = block.biases[:, 0] + block.weights @ (hidden @ block.projections[position])
    probabilities: Doubles = np.exp(strengths - np.logaddexp.reduce(strengths, dtype=np.float64))
    return probabilities


def class_likelihood(sentences: Sequence[Sequence[Hashable]]) -> float:
    """Return what the exchange algorithm raises, for sentences of classes."""
    pairs = [
        pair for words in sentences for pair in zip(["<s>", *words], [*words, "</s>"], strict=True)
    ]

    def weigh(events: Sequence[Hashable]) -> float:
        return float(sum(count * np.log(count) for count in Counter(events).values()))

    return weigh(pairs) - weigh([left for left, _ in pairs]) - weigh([right for _, right in pairs])
