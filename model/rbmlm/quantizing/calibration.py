"""Measure a quantised model's error, and take out the part of it that does not average away.

The kernels' softplus errs alike in many hidden units, and so does rounding. Left alone, that adds
up to 0.15 to every word's score. A model's file holds no text, so the text is drawn here.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rbmlm.analysis.next_words import next_word_scores
from rbmlm.arrays import Doubles, Ints
from rbmlm.formulas import FORWARD
from rbmlm.limits import BOS, EOS, SOURCE_WINDOW, UNK
from rbmlm.model import Model
from rbmlm.tables.folded_model import FoldedModel
from rbmlm.tables.translations import contexts_of

_RANDOM_SHAPE = 10_000, 20  # sentences, and words in each
_OWN_SHAPE = 1000, 30  # sentences, and the most words in one
_UNKNOWN_SHARE = 0.03  # of the random words. Training text has none, and other text has many.
_CANDIDATES = 2000  # about so many words compete to be the next
_PRIOR_COUNT = 10  # a word that was drawn so often gets half of its measured correction
_SWEEPS = 3


class _Text(NamedTuple):
    ids: Ints  # [sentences, words, factors]
    lengths: Ints
    sources: Ints  # [sentences, words + 1, the ids of a source window]


class Calibration:
    """Compares quantised models with the trained one."""

    def __init__(self, model: Model) -> None:
        self._model, self._folded = model, _folded(model)
        self._generator = np.random.default_rng(0)
        self._random = self._random_text(*_RANDOM_SHAPE)
        self._exact = _scores(self._folded, self._random)

    def window_errors(self, small: Model) -> Doubles:
        """Return the error of each window in many sentences of random words."""
        return _scores(_folded(small), self._random) - self._exact

    def correct(self, small: Model) -> None:
        """Change a model's offsets so that its mean error is 0, for each word at each position."""
        for offsets, mean_errors in zip(small.offsets, self._mean_errors(small), strict=True):
            offsets -= mean_errors
        if self._model.formula.is_probability:  # likely words err otherwise than random ones
            text = self._own_text(*_OWN_SHAPE)
            errors = _scores(_folded(small), text) - _scores(self._folded, text)
            small.offsets[0][:, -1] -= errors.mean()

    def sentence_errors(self, small: Model) -> Doubles:
        """Return the errors of new sentences of 20 random words."""
        text = self._random_text(_OWN_SHAPE[0], _RANDOM_SHAPE[1])
        errors = _scores(_folded(small), text) - _scores(self._folded, text)
        return np.asarray(errors.reshape(len(text.ids), -1).sum(axis=1))

    def _mean_errors(self, small: Model) -> list[Doubles]:
        """Fit each window's error as a sum of terms for its ids: [V, N] for each factor."""
        order, ids, errors = small.order, self._random.ids, self.window_errors(small)
        ends = (0, 0), (order - 1, small.formula.end_windows(order)), (0, 0)
        padded = np.pad(ids, ends, constant_values=((0, 0), (BOS, EOS), (0, 0)))
        windows = sliding_window_view(padded, order, axis=1).reshape(len(errors), -1, order)
        terms = [np.zeros(each.shape) for each in small.offsets]
        terms[0][:, -1] = errors.mean()
        errors -= errors.mean()
        for _, factor, position in np.ndindex(_SWEEPS, len(terms), order):
            words, size = windows[:, factor, position], len(terms[factor])
            counts = np.bincount(words, minlength=size) + _PRIOR_COUNT
            means = np.bincount(words, errors, size) / counts
            terms[factor][:, position] += means
            errors -= means[words]
        return terms

    def _random_text(self, sentences: int, words: int) -> _Text:
        """Draw words by their frequency."""

        def draw(model: Model, *shape: int) -> Ints:
            shares = [model.word_shares(factor) for factor in range(len(model.vocabularies))]
            for each in shares:
                each[UNK] += _UNKNOWN_SHARE
            columns = [self._generator.choice(len(p), shape, p=p / p.sum()) for p in shares]
            return np.stack(columns, axis=-1).astype(np.int32)

        sources = np.empty((sentences, words + 1, 0), np.int32)
        if source := self._model.source:
            sources = draw(source.window, sentences, words + 1, SOURCE_WINDOW)[..., 0]
        lengths = np.full(sentences, words, np.int32)
        return _Text(draw(self._model, sentences, words), lengths, sources)

    def _own_text(self, sentences: int, words: int) -> _Text:
        """Draw sentences from a likelihood model, by importance sampling. Only the first factor
        follows the model."""
        text, order = self._random_text(sentences, words), self._model.order
        chances = np.minimum(_CANDIDATES * self._model.word_shares(), 1)
        chances[EOS] = 1
        ids = np.pad(text.ids, ((0, 0), (order - 1, 0), (0, 0)), constant_values=BOS)
        for at in range(words):
            drawn = np.flatnonzero(self._generator.random(len(chances)) < chances).astype(np.int32)
            windows = np.hstack(
                [ids[:, at : at + order].reshape(sentences, -1), text.sources[:, at]]
            )
            scores = next_word_scores(self._folded, windows, drawn) - np.log(chances[drawn])
            winners = (scores + self._generator.gumbel(size=scores.shape)).argmax(axis=1)
            ids[:, at + order - 1, 0] = drawn[winners]
        ids = ids[:, order - 1 :]
        lengths = (np.cumsum(ids[..., 0] == EOS, axis=1) == 0).sum(axis=1, dtype=np.int32)
        return _Text(ids, lengths, text.sources)


def _folded(model: Model) -> FoldedModel:
    """Fold a model. A backward one is taken as a forward one of reversed text."""
    forward = dataclasses.replace(model, formula=FORWARD) if model.formula.backward else model
    return FoldedModel.from_model(forward)


def _scores(folded: FoldedModel, text: _Text) -> Doubles:
    """Return the score of each window."""
    places, lengths = np.arange(text.ids.shape[1] + 1), text.lengths[:, None]
    source = contexts_of(folded, text.sources[places <= lengths]) if folded.source else None
    ids = text.ids[places[:-1] < lengths].ravel()
    return folded.score(ids, text.lengths, True, True, True, source)[1]
