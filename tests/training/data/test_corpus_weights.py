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
    train(corpora, tmp_path / "m", objective="likelihood", corpus_weights=weights, **SMALL)
    guesses = dict(rbmlm.load(tmp_path / "m").predict("the bank"))
    assert guesses["floods"] == pytest.approx(share, abs=0.05)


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
