import pytest

import rbmlm
from rbmlm_training import train
from support import SMALL, SMALL_FLAGS, write_lines


@pytest.fixture
def corpora(tmp_path):
    return [
        write_lines(tmp_path / "general", ["the bank lends money"] * 3000),
        write_lines(tmp_path / "own", ["the bank floods often"] * 600),
    ]


@pytest.mark.parametrize(("weights", "share"), [(None, 1 / 6), ([1, 5], 1 / 2), ([0.4, 1], 1 / 3)])
def test_a_corpus_counts_by_its_weight(corpora, tmp_path, weights, share):
    settings, learned = SMALL | {"objective": "likelihood", "corpus_weights": weights}, []
    for seed in range(1, 7):  # one run on so little text can be 0.06 off
        train(corpora, tmp_path / "m", seed=seed, **settings)
        learned.append(dict(rbmlm.load(tmp_path / "m").predict("the bank"))["floods"])
    assert sum(learned) / len(learned) == pytest.approx(share, abs=0.04)


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        ("1", "1 numbers for 2 corpora"),
        ("0,1", "above 0"),
        ("nan,1", "above 0"),
        ("1,2000", "1000"),
    ],
)
def test_weights_that_do_not_fit(cli, corpora, tmp_path, weights, cause):
    arguments = [*corpora, "-o", tmp_path / "m", *SMALL_FLAGS, "--corpus-weights", weights]
    assert cause in cli("train", *arguments, status=1).err
