"""The aligner's kernel against plain numpy, and that against a sum over every alignment."""

import itertools

import numpy as np
import pytest

from rbmlm import reference
from rbmlm.kernels.source.alignment import (
    INVERSE_LINKS,
    INVERSE_SHARE,
    LEAST_AGREEMENT,
    MAX_WORDS,
    NULL_ODDS,
    PRIOR_LINKS,
    Pairs,
)
from rbmlm.tables.aligning import align, aligner_tables, spans_of
from support import source_model

ALIGNER = source_model().source.aligner
SIZES = 8, 15


def links_of(sources, targets):
    sides = [
        (np.concatenate(side).astype(np.int32), spans_of(np.array(list(map(len, side)))))
        for side in (sources, targets)
    ]
    return align(aligner_tables(ALIGNER, *SIZES), Pairs(*sides[0], *sides[1])).tolist()


def test_the_reference_sums_over_every_alignment():
    generator, jumps, partners = np.random.default_rng(0), ALIGNER.jumps[0].astype(float), 9
    odds, alone = generator.random((3, partners)), generator.random(3)

    def move(start, stop):
        near = jumps[7 + stop - start] if abs(stop - start) <= 7 else 0
        return near + (1 - jumps.sum()) / partners

    probabilities, total = np.zeros_like(odds), 0
    for picks in itertools.product([None, *range(partners)], repeat=3):
        linked = [(word, pick) for word, pick in enumerate(picks) if pick is not None]
        path = [-1, *(pick for _, pick in linked), partners]
        weight = np.prod(
            [alone[n] if pick is None else odds[n, pick] for n, pick in enumerate(picks)]
        )
        weight *= np.prod(list(map(move, path, path[1:])))
        total += weight
        for link in linked:
            probabilities[link] += weight
    np.testing.assert_allclose(
        reference.link_probabilities(odds, alone, jumps), probabilities / total
    )


def test_the_kernel_picks_the_links_that_the_reference_does():
    generator, tables = np.random.default_rng(1), aligner_tables(ALIGNER, *SIZES)
    counts = np.zeros(SIZES)
    counts[*ALIGNER.lexicon[:, :2].T] = ALIGNER.lexicon[:, 2] / 16
    lengths = [(40, 33), (1, 1), (16, 17), (3, 20), (32, 2), *generator.integers(1, 12, (40, 2))]
    sources, targets = (
        [generator.integers(3, size, pair[side]) for pair in lengths]
        for side, size in enumerate(SIZES)
    )
    expected = []
    for source, target in zip(sources, targets, strict=True):
        theirs, ours, pair = (
            tables.source_words[source],
            tables.target_words[target],
            counts[source][:, target],
        )
        by_target = (pair.T * ours[:, [INVERSE_SHARE]] + PRIOR_LINKS) * theirs[:, INVERSE_LINKS]
        by_source = (pair * theirs[:, [INVERSE_SHARE]] + PRIOR_LINKS) * ours[:, INVERSE_LINKS]
        mean = reference.link_probabilities(by_target, ours[:, NULL_ODDS], ALIGNER.jumps[0]) / 2
        mean += (
            reference.link_probabilities(by_source, theirs[:, NULL_ODDS], ALIGNER.jumps[1]).T / 2
        )
        expected += np.where(mean.max(axis=1) > LEAST_AGREEMENT, mean.argmax(axis=1), -1).tolist()
    assert 0.2 < np.mean(np.array(expected) >= 0) < 0.8
    assert links_of(sources, targets) == expected


@pytest.mark.parametrize(
    ("source", "target", "links"),
    [(0, 2, [-1, -1]), (3, 0, []), (4 * MAX_WORDS, 2, [MAX_WORDS, 3 * MAX_WORDS])],
)
def test_empty_and_overlong_pairs(source, target, links):
    assert links_of([np.full(source, 3)], [np.full(target, 3)]) == links
