"""`--init` on a likelihood model learns the new text, and keeps what the model knew."""

import signal
from collections import Counter

import numpy as np
import pytest

import rbmlm
from rbmlm.limits import EOS
from rbmlm.tables.folded_model import FoldedModel
from rbmlm_training import evaluate, train
from rbmlm_training.objectives import sampling
from support import (
    SMALL,
    likelihood_model,
    started,
    toy_sentences,
    word_log_probabilities,
    write_lines,
)

LIKELIHOOD = SMALL | {"objective": "likelihood", "epochs": 4}


@pytest.fixture(scope="module")
def base_path(corpus, tmp_path_factory):
    train(corpus, path := tmp_path_factory.mktemp("base") / "base", **LIKELIHOOD)
    return path


def other_domain(count, seed):
    """The toy text's words in another order, and some new ones."""
    lines = (line.replace("dog", "robot").split() for line in toy_sentences(count, seed))
    return [" ".join(words[::-1]) for words in lines]


def tagged(lines):
    return [" ".join(f"{word}|T{len(word) % 3}" for word in line.split()) for line in lines]


@pytest.mark.parametrize(("backward", "candidates"), [(False, 1024), (True, 1024), (False, 20)])
def test_sampled_words_follow_the_models_distribution(monkeypatch, backward, candidates):
    monkeypatch.setattr(sampling, "_CANDIDATES", candidates)
    words = [f"w{number}" for number in range(27)]
    model = likelihood_model(scale=0.3, words=words, direct_order=0)
    shares = np.append([0.1, 0, 0.3], np.repeat([0.1, 0.0125], [3, 24]))
    model.offsets[0][:, -1] += np.log(shares + 1e-9)
    first = [word_log_probabilities(model, word)[0] for word in ["<unk>", "", *words]]
    model.formula = likelihood_model(backward=backward).formula
    tokens, generator = np.arange(30, dtype=np.int32)[:, None], np.random.default_rng(0)
    text = sampling.sample_text(FoldedModel.from_model(model), tokens, shares, 60_000, generator)
    ends = np.flatnonzero(text == EOS)
    counts = Counter(text[ends - 1 if backward else np.append(0, ends[:-1] + 1)])
    drawn = [counts[word] / len(ends) for word in [0, *range(EOS, 30)]]
    assert drawn == pytest.approx(np.exp(first - np.logaddexp.reduce(first)), abs=0.015)


@pytest.mark.parametrize(
    "kind", [{}, {"backward": True}, {"factors": (0, 1)}, {"embedding_size": 8}], ids=str
)
def test_another_domain_is_learned_and_the_old_one_kept(tmp_path, kind):
    def file(name, lines):
        return write_lines(tmp_path / name, tagged(lines) if "factors" in kind else lines)

    base = train(file("old", toy_sentences(4000)), tmp_path / "base", **LIKELIHOOD, **kind)
    adapted = train(file("new", other_domain(400, 1)), init=tmp_path / "base", threads=1)
    old, new = file("old test", toy_sentences(100, 2)), file("new test", other_domain(100, 2))
    before = evaluate(base, old).perplexity
    assert evaluate(adapted, old).perplexity < 1.4 * before
    assert evaluate(adapted, new).perplexity < 2 * before < evaluate(base, new).perplexity


@pytest.mark.parametrize("lines", [3, 30, 300])
def test_a_little_more_of_the_same_domain_does_no_harm(base_path, tmp_path, lines):
    adapted = train(sentences=toy_sentences(lines, 1), init=base_path, threads=1)
    text = write_lines(tmp_path / "test", toy_sentences(1000, 2))
    after, before = (evaluate(model, text, cloze_words=1) for model in (adapted, base_path))
    assert after.perplexity < 1.002 * before.perplexity


def test_new_text_is_read_in_the_bases_case(model_path):
    adapted = train(sentences=["The Man rides a ROBOT ."] * 5, init=model_path, threads=1)
    assert adapted.vocabularies[0] == [*rbmlm.read_model(model_path).vocabularies[0], "robot"]


def test_a_stopped_run_resumes_to_the_same_model(cli, base_path, model_path, tmp_path):
    command = ["train", write_lines(tmp_path / "new", other_domain(400, 1)), "--threads", 1]
    init, output = ["--init", base_path], ["-o", tmp_path / "m"]
    cli(*command, *init, "-o", tmp_path / "whole")
    with started(*command, *init, *output, pause_at="epoch 2:") as process:
        assert process.stdout.readline() == b"paused\n"
        process.send_signal(signal.SIGKILL)
    for wrong in ([], ["--init", model_path]):
        assert "the same one to --init" in cli(*command, *wrong, *output, "--resume", status=1).err
    assert "epoch 1:" not in cli(*command, *init, *output, "--resume").err
    whole, resumed = (rbmlm.load(tmp_path / name) for name in ("whole", "m"))
    assert resumed.score_batch(toy_sentences(9)) == whole.score_batch(toy_sentences(9))
