"""KenLM's files and mixtures, against the formula."""

import gzip
import itertools
import json
import pickle
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import rbmlm
from rbmlm_client import Client
from rbmlm_server import Server
from support import (
    WORDS,
    bits_of,
    likelihood_model,
    random_model,
    saved,
    word_log_probabilities,
    write_arpa,
    write_lines,
)

COUNTED, WEIGHTS = ["a", "cat", "dog", "café"], np.array([0.5, 0.3, 0.2])
SENTENCES = ["a cat dog b", "zebra ninechars café owl", "", "dog", "a <s> b </s> a"]


def bigram_logs(probability, sentence):
    words = ["<s>", *(word if "<" not in word else "?" for word in sentence.split()), "</s>"]
    words[1:-1] = [word if word != "?" else "<unk>" for word in words[1:-1]]
    return np.log(list(itertools.starmap(probability, itertools.pairwise(words))))


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    """Three unlike members, their mixture, and its terms by the formula."""
    folder = tmp_path_factory.mktemp("mixture")
    models = [likelihood_model(), likelihood_model(words=["a", "owl", "b"], seed=1)]
    paths = [saved(each, folder / f"{n}.rbm") for n, each in enumerate(models)] + [folder / "arpa"]
    probability = write_arpa(paths[2], COUNTED)
    rbmlm.mix(paths, folder / "mix", weights=list(10 * WEIGHTS))

    def terms(sentence):
        logs = [word_log_probabilities(each, sentence) for each in models]
        logs.append(bigram_logs(probability, sentence))
        vocabularies = WORDS, ["a", "owl", "b"], COUNTED
        known = np.array([[w in each for w in sentence.split()] + [True] for each in vocabularies])
        return np.log(WEIGHTS @ (np.exp(logs) * (known | ~known.any(axis=0))))

    return SimpleNamespace(
        path=folder / "mix", members=paths, terms=terms, probability=probability, folder=folder
    )


def test_an_arpa_file_serves_in_score_filter_and_nbest(cli, toy, tmp_path):
    (packed := tmp_path / "lm.gz").write_bytes(gzip.compress(toy.members[2].read_bytes()))
    sentences = SENTENCES[:-1]
    expected = [bigram_logs(toy.probability, each).sum() for each in sentences]
    text = write_lines(tmp_path / "text", sentences)
    for path in (toy.members[2], packed):
        result = cli("score", path, text)
        assert list(map(float, result.lines)) == pytest.approx(expected, abs=1e-4)
    pairs = zip(expected, sentences, strict=True)
    bits = [bits_of(total, text.split(), COUNTED.__contains__) for total, text in pairs]
    assert cli("filter", packed, text, "--keep", 0.25).lines == [SENTENCES[np.argmin(bits)]]
    hypotheses = write_lines(tmp_path / "list", [f"0 ||| {SENTENCES[0]} ||| F= 1 ||| 1"])
    added = cli("nbest", "add", hypotheses, "--model", packed).out.split("RBMLM0=")[1].split()[0]
    assert float(added) == pytest.approx(expected[0], abs=1e-4)
    (tmp_path / "cut").write_bytes(toy.members[2].read_bytes()[:-40])
    assert "KenLM cannot read it" in cli("score", tmp_path / "cut", text, status=1).err


def test_an_arpa_file_is_not_copied_for_each_core_unasked(cli, toy, tmp_path, monkeypatch):
    counts, text = [], write_lines(tmp_path / "text", SENTENCES)
    monkeypatch.setattr("rbmlm.api.scorer.usable_cores", lambda: 64)
    monkeypatch.setattr(
        "rbmlm_filtering.shards.map_on_cores",
        lambda job, items, processes: counts.append(processes) or map(job, items),
    )
    ours, _, arpa = toy.members
    for model, *flags in [ours], [toy.path], [ours, "--against", arpa], [arpa, "--threads", 3]:
        cli("filter", model, text, "--keep", 0.5, *flags)
    assert counts == [64, 1, 1, 3]


def test_every_way_of_scoring_gives_the_formula(toy):
    mixture = pickle.loads(pickle.dumps(rbmlm.load(toy.path)))
    totals = pytest.approx([toy.terms(each).sum() for each in SENTENCES], abs=1e-3)
    assert mixture.score_batch(SENTENCES) == totals
    details = mixture.full_scores(SENTENCES[1])
    assert [each.score for each in details] == pytest.approx(toy.terms(SENTENCES[1]), abs=1e-3)
    assert [each.unknown for each in details] == [True, False, False, False, False]
    assert mixture.score("a cafe\u0301 Dog") == pytest.approx(mixture.score("a café dog"))
    assert set(mixture.vocabulary()[3:]) == {*WORDS, "owl", *COUNTED}
    decoder = mixture.decoder()
    steps = decoder.extend((decoder.begin(), each) for each in SENTENCES)
    assert (
        np.add([each.score for each in steps], decoder.end(each.state for each in steps)) == totals
    )
    assert decoder.estimate(["dog b"]) == pytest.approx(
        [mixture.score("dog b", False, False)], abs=1e-4
    )
    with Server(toy.path, "127.0.0.1:0") as server, Client(server.address) as client:
        assert client.score_batch(SENTENCES * 9000)[-5:] == totals
        assert client.full_scores(SENTENCES[1]) == details
        assert client.vocabulary() == mixture.vocabulary()
        assert client.score("dog") == mixture.score("dog")
        assert not isinstance(mixture, rbmlm.RbmScorer)
        for call in (lambda: client.predict("a"), lambda: client.hidden_features(["a"])):
            with pytest.raises(rbmlm.InputError, match="a mixture"):
                call()


def test_unlike_members_sum_to_one(tmp_path):
    vocabularies = ["a", "b"], ["b", "c", "d"], ["e"]
    for seed, words in enumerate(vocabularies):
        write_arpa(tmp_path / str(seed), words, seed)
    rbmlm.mix([tmp_path / each for each in "012"], tmp_path / "mix", weights=[3, 2, 1])
    mixture = rbmlm.load(tmp_path / "mix")
    for history in ("", "a", "c b", "zebra"):
        after = [mixture.full_scores(f"{history} {word}")[-2] for word in [*"abcde", "owl"]]
        after.append(mixture.full_scores(history)[-1])
        assert sum(np.exp(each.score) for each in after) == pytest.approx(1, abs=1e-5)


def test_eval_normalises_over_all_members_words(cli, toy, tmp_path):
    words, candidates = ["b", "dog"], {*WORDS, "owl", *COUNTED, "zebra"} - {"\f"}
    mixture, losses = rbmlm.load(toy.path), []
    for at in range(len(words) + 1):
        history = " ".join(words[:at])
        logs = [mixture.full_scores(f"{history} {word}")[at].score for word in [*candidates, "\f"]]
        log_z = np.logaddexp.reduce([*logs, mixture.full_scores(history)[-1].score])
        losses.append(log_z - toy.terms(" ".join(words))[at])
    figures = json.loads(
        cli("eval", toy.path, write_lines(tmp_path / "t", ["b dog"]), "--json").out
    )
    assert figures["perplexity"] == pytest.approx(np.exp(np.mean(losses)), rel=1e-3)


def test_fitted_weights_are_the_best_on_a_grid(cli, toy, tmp_path):
    lines = ["a cat dog café", "cat b a", "dog dog a", "eightchr a café a"]
    valid, members = write_lines(tmp_path / "valid", lines), [toy.members[0], toy.members[2]]
    report = cli("mix", *members, "--valid", valid, "-o", tmp_path / "fitted").lines
    best = sum(rbmlm.load(tmp_path / "fitted").score_batch(lines))
    for share in (0.02, 0.1, 0.3, 0.5, 0.9):
        rbmlm.mix(members, tmp_path / "other", weights=[share, 1 - share])
        assert sum(rbmlm.load(tmp_path / "other").score_batch(lines)) <= best + 1e-6
    both = [[word in WORDS and word in COUNTED for word in x.split()] + [True] for x in lines]
    logs = np.concatenate([bigram_logs(toy.probability, x) for x in lines])[np.concatenate(both)]
    assert float(report[2].split()[1]) == pytest.approx(np.exp(-logs.mean()), abs=0.06)
    assert "with weight" in cli("info", tmp_path / "fitted").out


def test_members_move_with_the_file_and_may_not_change(toy, tmp_path):
    moved = shutil.copytree(toy.folder, tmp_path / "moved")
    assert rbmlm.load(moved / "mix").info.hash == rbmlm.load(toy.path).info.hash
    saved(likelihood_model(seed=9), moved / "1.rbm")
    with pytest.raises(rbmlm.ModelError, match=r"1\.rbm has changed"):
        rbmlm.load(moved / "mix")
    (moved / "0.rbm").unlink()
    with pytest.raises(rbmlm.ModelError, match="a member cannot be opened"):
        rbmlm.load(moved / "mix")


def test_what_cannot_be_mixed(cli, tmp_path):
    (in_letters := likelihood_model()).text = rbmlm.TextSettings(units="char")
    first, out = saved(likelihood_model(), tmp_path / "first"), tmp_path / "mix"
    for model, weights, cause in [
        (random_model(), "1,1", "--objective likelihood"),
        (likelihood_model(backward=True), "1,1", "--backward"),
        (in_letters, "1,1", "cuts text differently"),
        (likelihood_model(), "1,0", "2 numbers above 0"),
        (likelihood_model(), "1", "2 numbers above 0"),
    ]:
        second = saved(model, tmp_path / "second")
        assert cause in cli("mix", first, second, "--weights", weights, "-o", out, status=1).err
        assert not out.exists()
    cli("mix", first, second, "--weights", "1,2", "-o", out)
    assert "is a mixture" in cli("quantize", out, "-o", tmp_path / "small", status=1).err
    assert "is a mixture" in cli("fill", out, "a ___", status=1).err
