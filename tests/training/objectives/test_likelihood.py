"""What training by likelihood learns."""

import numpy as np
import pytest

import rbmlm
from rbmlm_training import TrainingOptions, evaluate, train
from rbmlm_training.objectives.base import Objective
from support import SMALL, toy_sentences, write_lines

LIKELIHOOD = SMALL | {"objective": "likelihood"}
LETTERS = ["a", "b", "c", "d", "</s>"]


@pytest.mark.parametrize(
    "kind", [{}, {"direct_order": 0}, {"backward": True}, {"embedding_size": 8}], ids=str
)
def test_training_recovers_a_known_distribution(tmp_path, kind):
    generator = np.random.default_rng(0)
    chain = 0.02 + 0.9 * generator.dirichlet(np.ones(5), (5, 5))  # index 4 is also the start
    chain[4, 4] = [0.4, 0.3, 0.2, 0.1, 0]

    def sentence():
        words = [4, 4]
        while (word := generator.choice(5, p=chain[words[-2], words[-1]])) != 4:
            words.append(word)
        return words[2:]

    def text(words):
        return " ".join(LETTERS[word] for word in words[:: -1 if "backward" in kind else 1])

    corpus = write_lines(tmp_path / "c", [text(sentence()) for _ in range(15_000)])
    train(corpus, tmp_path / "m", **(LIKELIHOOD | {"hidden": 32, "epochs": 4} | kind))
    scorer, errors = rbmlm.load(tmp_path / "m"), []
    for words in (sentence() for _ in range(300)):
        padded = [4, 4, *words, 4]
        true = chain[padded[:-2], padded[1:-1], padded[2:]]
        learned = np.exp([each.score for each in scorer.full_scores(text(words))])
        if "backward" in kind:
            learned[:-1] = learned[:-1][::-1]
        errors += np.abs(learned - true).tolist()
    assert np.mean(errors) < 0.02  # of the word before alone, the error would be 0.12


def test_one_epoch_of_a_small_corpus_learns(tmp_path):
    corpus = write_lines(tmp_path / "c", toy_sentences(1900))  # a single task
    model = train(corpus, **LIKELIHOOD | {"epochs": 1, "hidden": 32})
    assert evaluate(model, write_lines(tmp_path / "t", toy_sentences(50, 1))).perplexity < 7


def test_words_seen_once_are_known_and_unseen_ones_are_rarer(corpus, tmp_path):
    train(corpus, tmp_path / "m", **LIKELIHOOD)
    scorer = rbmlm.load(tmp_path / "m")
    rare = [word for word in corpus.read_text().split() if word.startswith("rare")]
    assert all(word in scorer for word in rare)
    *once, unseen = (scorer.full_scores(f"a {word}")[1].score for word in [*rare, "zebra"])
    assert np.median(once) - 5 < unseen < np.median(once) < np.log(0.02 / len(rare)) + 1


def test_a_fragment_has_the_probability_that_it_has_anywhere(corpus, tmp_path):
    train(corpus, tmp_path / "m", **(LIKELIHOOD | {"epochs": 6}))
    tokens = [word for line in corpus.read_text().splitlines() for word in [*line.split(), "</s>"]]
    scorer = rbmlm.load(tmp_path / "m")
    for word in ("the", "man", "rides"):
        share = tokens.count(word) / len(tokens)
        assert scorer.score(word, bos=False, eos=False) == pytest.approx(np.log(share), abs=0.6)


def test_adaptation(corpus, tmp_path):
    def elsewhere(name, seed):
        lines = [text.replace("dog", "robot") for text in toy_sentences(400, seed)]
        return write_lines(tmp_path / name, lines)

    base = train(corpus, tmp_path / "base", **LIKELIHOOD, backward=True)
    adapted = train(elsewhere("new", 1), tmp_path / "m", init=tmp_path / "base", threads=1)
    assert adapted.formula == base.formula
    taken = base.direct[:, 0] != 0
    np.testing.assert_array_equal(adapted.direct[taken, 0], base.direct[taken, 0])
    result = evaluate(adapted, elsewhere("test", 2))
    assert result.perplexity < 1.2 * evaluate(base, corpus).perplexity
    assert abs(result.log_z_mean) < 0.15
    with pytest.raises(rbmlm.InputError, match="whose formula is backward"):
        train(corpus, init=tmp_path / "base", objective="sentence")


def test_multi30k_beats_kneser_ney(data):
    """Kneser-Ney has 32.2."""
    model = train(data / "multi30k/train.en", objective="likelihood", threads=1)
    result = evaluate(model, data / "multi30k/dev.en", cloze_words=1)
    assert result.perplexity < 27
    assert abs(result.log_z_mean) < 0.1
    assert result.log_z_std < 0.3


def test_only_a_huge_new_model_trades_an_epoch_for_hidden_units():
    objective = Objective.of(TrainingOptions(objective="likelihood"))
    cases = [(4e5, False), (2e7, False), (2e8, False), (2e8, True)]
    chosen = [objective.defaults(int(words), adapting=adapting) for words, adapting in cases]
    assert [each.get("hidden") for each in chosen] == [None, None, 256, None]
    assert [each["epochs"] for each in chosen[:3]] == [5, 2, 1]


def test_a_large_vocabulary_guesses_fewer_words_unless_asked(corpus, monkeypatch):
    model = train(corpus, **LIKELIHOOD)
    candidates = 7 * len(model.vocabularies[0]) - 1
    monkeypatch.setattr("rbmlm_training.evaluation._CLOZE_CANDIDATES", candidates)
    assert [evaluate(model, corpus, cloze_words=n).cloze_words for n in (None, 30)] == [7, 30]
