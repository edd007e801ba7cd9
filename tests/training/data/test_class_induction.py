import itertools

import numpy as np

from rbmlm_training import induce_classes, reference
from support import ADJECTIVES, NOUNS, VERBS, write_lines


def test_no_single_move_improves_the_induced_classes(tmp_path):
    generator = np.random.default_rng(0)
    sentences = [
        generator.choice(list("aaabbcdefghij"), generator.integers(1, 8)).tolist()
        for _ in range(60)
    ]
    classes = induce_classes(write_lines(tmp_path / "c", map(" ".join, sentences)), 3)

    def likelihood(mapping):
        return reference.class_likelihood(
            [[mapping[word] for word in words] for words in sentences]
        )

    assert set(classes.values()) == {1, 2, 3}
    for word, target in itertools.product(classes, (1, 2, 3)):
        assert likelihood(classes | {word: target}) <= likelihood(classes) + 1e-6


def test_the_classes_command_finds_the_parts_of_speech(cli, corpus, tmp_path):
    cli("classes", corpus, "-o", tmp_path / "classes", "--classes", 9, "--min-count", 2)
    classes = dict(line.split("\t") for line in (tmp_path / "classes").read_text().splitlines())
    groups = [
        {classes[word] for word in group} for group in (NOUNS, VERBS, ADJECTIVES, ["a", "the"])
    ]
    assert sum(map(len, groups)) == len(set().union(*groups))
