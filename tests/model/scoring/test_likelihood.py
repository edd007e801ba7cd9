"""Likelihood models, wherever a model goes, against the formula in plain numpy."""

import asyncio
import itertools
import json
import random
import subprocess

import grpc
import numpy as np
import pytest

import rbmlm
from rbmlm import reference
from rbmlm_client import AsyncClient, Client
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_proto.v1.scoring_pb2_grpc import ScoringServiceStub
from rbmlm_server import Server
from rbmlm_training import evaluate, train
from support import (
    SMALL,
    WORDS,
    likelihood_model,
    random_model,
    saved,
    toy_sentences,
    word_log_probabilities,
    write_lines,
)

LETTERS = list("abcd")


def sentences_of(words, count=9):
    generator = random.Random(0)
    return [" ".join(generator.choices([*words, "unseen"], k=length)) for length in range(count)]


def loaded(model, folder):
    return rbmlm.load(saved(model, folder / "m"))


def next_word_distribution(model, prefix, bos=True):
    """By scoring the prefix with each word after it. Also return log Z of the capped scores."""
    words = [*model.vocabularies[0][3:], "<unk>"]
    texts = [*((f"{prefix} {word}", False) for word in words), (prefix, True)]
    scores = [
        word_log_probabilities(model, text, bos, eos, capped=False)[-1] for text, eos in texts
    ]
    shares = np.exp(scores - np.logaddexp.reduce(scores))
    log_z = np.logaddexp.reduce(np.minimum(scores, 0))
    return dict(zip([*words, "</s>"], shares, strict=True)), log_z


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(
    "shape",
    [
        {"order": 3, "hidden": 1, "direct_order": 2},
        {"order": 3, "hidden": 17, "direct_order": 0},
        {"order": 3, "hidden": 16, "scale": 300},
        {"order": 5, "hidden": 33, "scale": 20, "direct_order": 5},
        {"order": 5, "hidden": 128, "classes": 4, "embedding": 3},
        {"order": 3, "hidden": 20, "tags": ["b", "NN"]},
    ],
    ids=str,
)
def test_scores_equal_the_formula(tmp_path, shape, backward):
    model = likelihood_model(backward=backward, **shape)
    scorer = loaded(model, tmp_path)
    for sentence, bos, eos in itertools.product(sentences_of(WORDS), (True, False), (True, False)):
        expected = word_log_probabilities(model, sentence, bos, eos)
        terms = [each.score for each in scorer.full_scores(sentence, bos, eos)]
        np.testing.assert_allclose(terms, expected, rtol=0, atol=1e-4)
        (total,) = scorer.score_batch([sentence], bos, eos)
        assert total == pytest.approx(expected.sum(), rel=0, abs=2e-4)


@pytest.mark.parametrize(("bits", "scale"), [(32, 1), (32, 300), (8, 1)])
def test_no_word_has_a_probability_above_1(cli, cpp_query, tmp_path, bits, scale):
    model, sentence = likelihood_model(scale=scale), " ".join(WORDS * 2)
    model.offsets[0][:, -1] -= np.median(word_log_probabilities(model, sentence, capped=False))
    model = rbmlm.quantize(model) if bits == 8 else model
    uncapped = word_log_probabilities(model, sentence, capped=False)
    assert uncapped.min() < -1 < 1 < uncapped.max()
    scorer, expected = loaded(model, tmp_path), np.minimum(uncapped, 0)
    terms = [each.score for each in scorer.full_scores(sentence)]
    assert max(terms) == 0
    assert terms == pytest.approx(expected, abs=0.05 if bits == 8 else 0.01)
    assert scorer.score(sentence) == pytest.approx(sum(terms))
    decoder = scorer.decoder()
    assert decoder.step(decoder.begin(), sentence)[0] == pytest.approx(sum(terms[:-1]))
    cli("export", tmp_path / "m", "--rows", tmp_path / "rows")
    word_by_word = sentence.replace(" ", "\t").encode()
    output = subprocess.check_output([cpp_query, f"path={tmp_path}/rows"], input=word_by_word)
    total, *steps, end = map(float, output.split())
    assert max(steps) == 0
    assert [total, *steps[1::2], end] == pytest.approx([sum(terms), *terms], abs=1e-3)


def test_the_packaged_reference_and_the_export_are_the_formula(cli, tmp_path):
    model = likelihood_model(classes=4)
    ngrams = reference.windows(np.array([[3], [5], [0]], np.int32), 3)[:4]
    expected = word_log_probabilities(model, "a cat zzz")
    np.testing.assert_allclose(reference.log_probability(model, ngrams), expected, atol=1e-5)
    cli("export", saved(model, tmp_path / "m"), "--npz", tmp_path / "folded")
    with np.load(tmp_path / "folded") as folded:
        assert (folded["formula"], folded["direct_order"]) == ("forward", 3)
        np.testing.assert_array_equal(folded["direct"], model.direct)
    model.direct[:] = 0
    assert np.abs(word_log_probabilities(model, "a cat zzz") - expected).max() > 0.1


def test_a_long_line(tmp_path):
    model, line = likelihood_model(hidden=20), " ".join(random.Random(0).choices(WORDS, k=4200))
    expected = word_log_probabilities(model, line).sum()
    assert loaded(model, tmp_path).score(line) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("backward", [False, True])
def test_a_server_gives_the_same_numbers(tmp_path, backward):
    model, sentences = likelihood_model(backward=backward), sentences_of(WORDS)
    scorer = loaded(model, tmp_path)
    ngrams = ["<s> <s> a", "<s> a cat", "a cat </s>", "cat </s> </s>"][backward:][:3]
    assert sum(scorer.score_ngrams(ngrams)) == pytest.approx(scorer.score("a cat"), abs=1e-5)
    with Server(tmp_path / "m", "127.0.0.1:0") as server, Client(server.address) as client:
        assert client.info == scorer.info
        assert client.score_batch(sentences) == scorer.score_batch(sentences)
        assert client.full_scores("a zebra", bos=False) == scorer.full_scores("a zebra", bos=False)
        assert client.score_ngrams(ngrams) == scorer.score_ngrams(ngrams)
        for each in (scorer, client) if backward else ():
            for call in (each.decoder, lambda each=each: each.predict("a")):
                with pytest.raises(rbmlm.InputError, match="without --backward"):
                    call()
        with (
            grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel,
            pytest.raises(grpc.RpcError, match="upgrade it"),
        ):
            list(ScoringServiceStub(channel).GetRows(pb.GetRowsRequest()))


@pytest.mark.parametrize("lookahead", [False, True])
def test_each_decoder_step_is_its_words_log_probability(tmp_path, lookahead):
    model, phrases = likelihood_model(5, 20, direct_order=4), ["a", "", "b zebra cat a a b", "cat"]
    decoder = loaded(model, tmp_path).decoder(lookahead=lookahead)
    state, steps = decoder.begin(), []
    for phrase in phrases:
        ((score, state, _),) = decoder.extend([(state, phrase)])
        steps.append(score)
    terms = word_log_probabilities(model, " ".join(phrases))
    expected = [part.sum() for part in np.split(terms, [1, 1, 7, 8])]
    assert [*steps, *decoder.end([state])] == pytest.approx(expected, abs=1e-4)
    alone = word_log_probabilities(model, "a b", False, False).sum()
    assert decoder.estimate(["a b", ""]) == pytest.approx([alone, 0], abs=1e-4)


@pytest.mark.parametrize("scale", [1, 40])
@pytest.mark.parametrize(("prefix", "bos"), [("", True), ("b", False), ("a zebra c d", True)])
def test_predict_is_exact(tmp_path, prefix, bos, scale):
    model = likelihood_model(3, 19, scale, words=LETTERS)
    guesses = loaded(model, tmp_path).predict(prefix, 99, bos=bos)
    expected, _ = next_word_distribution(model, prefix, bos)
    del expected["<unk>"]
    assert dict(guesses) == pytest.approx(expected, rel=1e-3, abs=1e-30)
    assert guesses == sorted(guesses, key=lambda guess: -guess.probability)


def test_predict_by_command_and_by_call(cli, tmp_path):
    expected = loaded(likelihood_model(), tmp_path).predict("a cat", 3)

    async def asked(address):
        async with AsyncClient(address) as client:
            return await client.predict("a cat", 3)

    with Server(tmp_path / "m", "127.0.0.1:0") as server:
        assert asyncio.run(asked(server.address)) == expected
        for source in ([tmp_path / "m"], ["--server", server.address]):
            lines = map(json.loads, cli("predict", *source, "a cat", "--top", 3, "--json").lines)
            assert [(line["word"], line["probability"]) for line in lines] == expected
    plain = saved(random_model(), tmp_path / "plain")
    assert "--objective likelihood" in cli("predict", plain, "a", status=1).err


@pytest.mark.parametrize("backward", [False, True])
def test_fill_and_hidden_features(tmp_path, backward):
    model = likelihood_model(3, 19, words=LETTERS, backward=backward)
    scorer, words = loaded(model, tmp_path), [*LETTERS, "<unk>"]
    for sentence in ("___", "___ a b c", "a b c ___", "a ___ b"):
        scores = [word_log_probabilities(model, sentence.replace("___", w)).sum() for w in words]
        expected = np.exp(scores - np.logaddexp.reduce(scores))[:-1]
        assert dict(scorer.fill(sentence)) == pytest.approx(
            dict(zip(LETTERS, expected, strict=True)), rel=1e-3
        )
    assert scorer.explain("d a b c")[0].probability == dict(scorer.fill("___ a b c"))["d"]
    ids = [4, 3, 2] if backward else [1, 3, 4]
    x = model.hidden_bias + model.folded_weights()[ids, range(3)].sum(axis=0)
    np.testing.assert_allclose(
        scorer.hidden_features(["a b"])[0][0], 1 / (1 + np.exp(-x)), atol=1e-5
    )


@pytest.mark.parametrize("backward", [False, True])
def test_score_gives_each_lines_perplexity(cli, tmp_path, backward):
    model, text = (
        likelihood_model(backward=backward),
        write_lines(tmp_path / "t", ["a zebra b", ""]),
    )
    path = saved(model, tmp_path / "m")
    first, empty = map(json.loads, cli("score", path, text, "--json", "--words").lines)
    terms = word_log_probabilities(model, "a zebra b")
    assert first["words"] == ["a", "zebra", "b", "<s>" if backward else "</s>"]
    assert first["word_scores"] == pytest.approx(terms, abs=1e-4)
    assert first["perplexity"] == pytest.approx(np.exp(-terms.mean()), rel=1e-4, abs=1e-6)
    assert empty["perplexity"] == pytest.approx(np.exp(-empty["score"]), rel=1e-4, abs=1e-6)
    bare = cli("score", path, text, "--json", "--words", "--no-bos", "--no-eos").lines
    assert [len(json.loads(line)["word_scores"]) for line in bare] == [3, 0]
    assert json.loads(bare[1])["perplexity"] is None


@pytest.mark.parametrize("backward", [False, True])
def test_eval_equals_brute_force(cli, tmp_path, backward):
    model, sentences = likelihood_model(words=LETTERS), ["a b <unk> c", "", "d new a", "b " * 40]
    model.counts[0][0] = 0
    surprises, log_zs = [], []
    for words in map(str.split, sentences):
        for at, word in enumerate([*words, "</s>"]):
            if word != "new":
                distribution, log_z = next_word_distribution(model, " ".join(words[:at]))
                surprises.append(-np.log(distribution[word]))
                log_zs.append(log_z)
    model.formula = likelihood_model(backward=backward).formula
    text = [" ".join(each.split()[:: -1 if backward else 1]) for each in sentences]
    arguments = saved(model, tmp_path / "m"), write_lines(tmp_path / "t", text), "--json"
    result = json.loads(cli("eval", *arguments, "--cloze-words", 5).out)
    assert [result[name] for name in ("perplexity", "log_z_mean", "log_z_std")] == pytest.approx(
        [np.exp(np.mean(surprises)), np.mean(log_zs), np.std(log_zs)], rel=1e-4
    )
    assert (result["skipped_words"], result["cloze_words"]) == (1, 5)


def test_perplexity_including_oov_equals_brute_force(tmp_path):
    model = likelihood_model(words=LETTERS)
    model.counts[0][:] = 7, 0, 20, 1, 1, 30, 40  # <unk>, <s>, </s>, and two words seen once
    result = evaluate(model, write_lines(tmp_path / "t", ["a new <unk> c"]))
    model.offsets[0][0, -1] = model.offsets[0][2, -1] + np.log((7 + 2) / 20)
    words = ["a", "<unk>", "<unk>", "c", "</s>"]
    shares = [next_word_distribution(model, " ".join(words[:at]))[0][words[at]] for at in range(5)]
    assert result.perplexity_including_oov == pytest.approx((np.prod(shares) / 1e7) ** -0.2, 1e-4)


@pytest.mark.parametrize(
    ("objective", "figure"), [("likelihood", "perplexity"), ("sentence", "pseudo_perplexity")]
)
def test_a_small_vocabulary_wins_only_if_unknown_words_are_skipped(
    corpus, tmp_path, objective, figure
):
    text = write_lines(tmp_path / "t", toy_sentences(100, seed=5))
    tiny, small, whole = (
        vars(evaluate(train(corpus, objective=objective, vocab_size=size, **SMALL), text))
        for size in (3, 12, 1000)
    )
    assert tiny[figure] < whole[figure]
    counted = f"{figure}_including_oov"
    assert tiny[counted] > small[counted] > 2 * whole[counted]


@pytest.mark.parametrize(
    "change",
    [{"direct_order": 4}, {"direct_order": 0}, {"direct": np.zeros((6, 2), np.int16)}],
    ids=["order", "no order", "size"],
)
def test_ngram_weights_that_do_not_fit_are_never_written(tmp_path, change):
    model = likelihood_model()
    vars(model).update(change)
    with pytest.raises(rbmlm.ModelError, match="hashed n-gram weights need"):
        saved(model, tmp_path / "m")
