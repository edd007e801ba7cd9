import itertools
import subprocess
import sys

import grpc
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rbmlm
from rbmlm_proto.v1 import scoring_pb2 as pb
from support import ROOT, ngram_scores, random_model, saved

PHRASES = st.lists(
    st.lists(st.sampled_from(["a", "man", "sees", "café", "zebra", "<s>", "</s>"]), max_size=5).map(
        " ".join
    ),
    max_size=6,
)


def steps_of(decoder, phrases):
    state, scores = decoder.begin(), []
    for phrase in phrases:
        ((score, state, _),) = decoder.extend([(state, phrase)])
        scores.append(score)
    return [*scores, *decoder.end([state])]


@given(PHRASES, st.booleans())
def test_any_split_sums_to_the_sentence(scorer, phrases, lookahead):
    whole = scorer.score(" ".join(["<s>", *phrases, "</s>"]))
    assert sum(steps_of(scorer.decoder(lookahead=lookahead), phrases)) == pytest.approx(
        whole, abs=1e-4
    )


@pytest.mark.parametrize("scale", [1, 50])
@pytest.mark.parametrize(("order", "tags"), [(2, ()), (3, ()), (3, ["NN"])])
def test_steps_and_estimates_equal_the_formula_with_a_mean_word(tmp_path, order, tags, scale):
    model = random_model(order, 20, scale, words="abc", tags=tags)
    scorer = rbmlm.load(saved(model, tmp_path / "m"))
    for factor, block in enumerate(model.sub_blocks):  # add the mean as a real word, `M`
        counts = model.counts[factor] * ~np.isin(block.units, (1, 2))

        def with_mean(rows, counts=counts):
            return np.concatenate([rows, [np.average(rows, 0, counts)]])

        model.vocabularies[factor].append("M")
        model.offsets[factor], block.units = (
            with_mean(model.offsets[factor]),
            np.arange(len(counts) + 1),
        )
        block.weights, block.biases = with_mean(block.weights), with_mean(block.biases)
    means = " M|M" * (order - 1) if tags else " M" * (order - 1)

    def total(text, bos):
        return ngram_scores(model, text, bos=bos, eos=False).sum()

    assert steps_of(scorer.decoder(lookahead=False), ["a b"])[0] == pytest.approx(
        total("a b", True), abs=1e-3
    )
    assert steps_of(scorer.decoder(), ["a b"])[0] == pytest.approx(
        total("a b" + means, True) - total(means, True), abs=1e-3
    )
    expected = total(f"{means} a b {means}", False) - total(means * 2, False)
    assert scorer.decoder().estimate(["a b", ""]) == pytest.approx([expected, 0], abs=1e-3)


def test_the_first_word_pays_no_more_than_the_others(tmp_path):
    model = random_model(5, 20, words="a")  # its mean word is nearly its only one
    model.counts[0][:], model.offsets[0][:] = [0, 0, 0, 1], -30.0
    for rows in (model.sub_blocks[0].weights, model.sub_blocks[0].biases):
        rows[:] = rows[3]
    first, *later, _ = steps_of(rbmlm.load(saved(model, tmp_path / "m")).decoder(), ["a"] * 6)
    assert first < -100
    assert later == pytest.approx([first] * 5, abs=1e-3)


def test_equal_endings_give_equal_states(scorer):
    decoder = scorer.decoder()
    first, second, third = decoder.extend(
        (decoder.begin(), text) for text in ["sees a man", "zebra the a man", "the man"]
    )
    assert first.state == second.state != third.state
    assert (first.unknown_count, second.unknown_count) == (0, 1)


@pytest.mark.parametrize("lookahead", [False, True])
def test_a_server_gives_the_same_numbers(scorer, client, lookahead):
    local, remote = scorer.decoder(lookahead=lookahead), client.decoder(lookahead=lookahead)
    phrases = ["a man", "", "sees the zebra </s>"]
    assert steps_of(remote, phrases) == steps_of(local, phrases)
    assert remote.estimate(phrases) == local.estimate(phrases)
    many = [(local.begin(), phrase) for phrase in phrases * 9000]
    assert remote.extend(many) == local.extend(many)
    for decoder, state in itertools.product((local, remote), (b"", b"\xff\0\0\0" * 2)):
        with pytest.raises(rbmlm.InputError):
            decoder.extend([(state, "a")])


def test_phrases_as_ids_and_states_that_do_not_fit(stub, scorer):
    state = stub.BeginSentence(pb.BeginSentenceRequest()).state
    ids = pb.WordIds(
        ids=np.array([scorer.vocabulary().index("man"), 2], "<u4").tobytes(), lengths=b"\2\0\0\0"
    )
    by_id, by_text = (
        stub.Extend(pb.ExtendRequest(states=state, phrases=each))
        for each in ({"word_ids": ids}, {"lines": b"man </s>"})
    )
    assert by_id == by_text
    with pytest.raises(grpc.RpcError, match="2 states but 1 phrases"):
        stub.Extend(pb.ExtendRequest(states=state * 2, phrases={"lines": b"a"}))


def test_the_rows_of_listed_words_are_enough_to_score(stub, scorer):
    first, rest = stub.GetRows(
        pb.GetRowsRequest(words=["man", "zebra", "a", "man"], rows_version=6)
    )
    words = list(rest.rows.words)
    assert sorted(words) == ["</s>", "<s>", "<unk>", "a", "man"]
    rows = np.frombuffer(rest.rows.weights, "<f4").reshape(5, 3, -1)
    biases, ngram = (
        np.frombuffer(rest.rows.biases, "<f8").reshape(5, 3),
        list(map(words.index, ["<s>", "a", "man"])),
    )
    score = (
        biases[ngram, range(3)].sum()
        + np.log1p(np.exp(first.header.hidden_bias) * rows[ngram, range(3)].prod(0)).sum()
    )
    assert [score] == pytest.approx(scorer.score_ngrams(["<s> a man"]), abs=1e-4)


@pytest.mark.parametrize("served", [False, True])
def test_the_beam_search_example_finds_the_best_order(model_path, server, scorer, served):
    bag = ["horse", "a", "rides", "man", ".", "the"]
    output = subprocess.check_output(
        [
            sys.executable,
            ROOT / "examples/beam_search.py",
            server.address if served else model_path,
            *bag,
        ]
    )
    best = max(scorer.score_batch(map(" ".join, itertools.permutations(bag))))
    score, sentence = output.decode().split("\t")
    assert [float(score), scorer.score(sentence)] == pytest.approx([best] * 2, abs=1e-4)
