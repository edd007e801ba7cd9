import itertools

import numpy as np
import pytest

from rbmlm_training import train
from support import write_lines


def exact_log_likelihood(model, sentences):
    """The mean over bigrams. The partition function sums over every hidden vector."""
    hidden = np.array(list(itertools.product([0, 1], repeat=model.hidden)), float)
    index = {word: number for number, word in enumerate(model.vocabularies[0])}
    ids = np.array(
        [
            pair
            for text in sentences
            for pair in itertools.pairwise([1, *map(index.get, text.split()), 2])
        ]
    )
    free = joint = hidden @ model.hidden_bias
    for block, k in itertools.product(model.sub_blocks, range(2)):
        shared = block.projections is not None
        rows = block.weights @ block.projections[k].T if shared else block.weights[:, k]
        strengths = block.biases[:, [0 if shared else k]] + rows @ hidden.T
        free = free + np.logaddexp.reduce(strengths, axis=0)
        joint = joint + strengths[block.units[ids[:, k]]]
    return np.logaddexp.reduce(joint, axis=1).mean() - np.logaddexp.reduce(free)


@pytest.mark.parametrize(
    "kind", [{"classes": [0]}, {"classes": [2]}, {"classes": [2], "embedding_size": 4}], ids=str
)
@pytest.mark.parametrize(
    "method",
    [
        {"objective": "cd", "sampler": "gibbs"},
        {"objective": "cd", "sampler": "mtmh", "cd_steps": 3},
        {"objective": "pcd", "sampler": "mh", "mh_steps": 3},
        {"objective": "pcd", "sampler": "mtmh-published"},
    ],
    ids=lambda method: "-".join(map(str, method.values())),
)
def test_contrastive_divergence_raises_the_exact_likelihood(tmp_path, method, kind):
    sentences = ["a b c d", "e f a b", "c d e f"] * 500
    corpus = write_lines(tmp_path / "c", sentences)
    common = {"order": 2, "hidden": 8, "proposals": 3, "threads": 1, **method, **kind}
    untrained = train(corpus, epochs=1, learning_rate=1e-9, **common)
    trained = train(corpus, epochs=4, **common)
    assert (
        exact_log_likelihood(trained, sentences) > exact_log_likelihood(untrained, sentences) + 0.5
    )
