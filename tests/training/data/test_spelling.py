import random

import pytest

import rbmlm
from rbmlm_training import train
from support import SMALL, write_lines


@pytest.mark.parametrize("objective", ["sentence", "cd", "likelihood"])
def test_a_word_seen_once_is_placed_by_its_spelling(tmp_path, objective):
    generator = random.Random(0)
    stems = ["".join(generator.choices("bcdfghjklmpqrtvw", k=7)) for _ in range(3000)]
    verbs, nouns = [f"{stem}ing" for stem in stems[::2]], [f"{stem}ers" for stem in stems[1::2]]
    lines = [f"he is {verb} ." for verb in verbs] + [f"the two {noun} ." for noun in nouns]
    settings = SMALL | {"objective": objective, "spelling": True, "min_count": 2, "epochs": 4}
    model = train(write_lines(tmp_path / "c", lines), tmp_path / "m", **settings)
    assert len(model.sub_blocks[0].weights) == 3 + 5
    scorer = rbmlm.load(tmp_path / "m")
    wins = [
        scorer.score(f"he is {verb} .") > scorer.score(f"he is {noun} .")
        for verb, noun in zip(verbs, nouns, strict=True)
    ]
    assert sum(wins) > 0.95 * len(wins)
    assert scorer.score("he is xyz .") < max(scorer.score_batch(lines[:100]))

    more = write_lines(tmp_path / "more", ["he is zzzing ."] * 3)
    adapted = train(more, init=tmp_path / "m", threads=1, epochs=1)
    endings = next(block for block in adapted.sub_blocks if block.role == "endings")
    old, new = map(adapted.vocabularies[0].index, (verbs[0], "zzzing"))
    assert endings.units[new] == endings.units[old]
