import multiprocessing
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rbmlm
from rbmlm import reference
from support import WORDS, ngram_scores, random_model, saved, toy_sentences

SHAPES = [(2, 1), (3, 15), (3, 16), (5, 17), (5, 33), (5, 250), (16, 1024)]


def sentences_of(words, count=12, seed=0):
    generator = random.Random(seed)
    return [" ".join(generator.choices([*words, "unseen"], k=length)) for length in range(count)]


def assert_matches_formula(model, scorer, sentences, **padding):
    for sentence in sentences:
        expected = ngram_scores(model, sentence, **padding)
        actual = [ngram.score for ngram in scorer.full_scores(sentence, **padding)]
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4)
        (total,) = scorer.score_batch([sentence], **padding)
        assert total == pytest.approx(expected.sum(), rel=0, abs=2e-4)


# Each order compiles kernels of its own, and others again for weights as large as 300.
@pytest.mark.parametrize(
    ("order", "hidden", "scale"),
    [(*shape, scale) for shape in SHAPES for scale in (1, 12, 50)] + [(3, 15, 300), (3, 1024, 300)],
)
def test_scores_equal_the_formula(tmp_path, order, hidden, scale):
    model = random_model(order, hidden, scale)
    assert_matches_formula(model, rbmlm.load(saved(model, tmp_path / "m")), sentences_of(WORDS))


@pytest.mark.parametrize("value", [-50, -21, 21, 50])
def test_weights_that_all_push_one_way(tmp_path, value):
    model = random_model(5, 32)
    model.sub_blocks[0].weights[:] = value
    model.sub_blocks[0].weights[::2, 2:] = -value
    assert_matches_formula(model, rbmlm.load(saved(model, tmp_path / "m")), sentences_of(WORDS))


@pytest.mark.parametrize(
    "kind", [{"classes": 4}, {"embedding": 3}, {"classes": 4, "embedding": 20}]
)
@pytest.mark.quick
def test_every_kind_folds_into_the_same_scorer(tmp_path, kind):
    model = random_model(**kind)
    assert_matches_formula(model, rbmlm.load(saved(model, tmp_path / "m")), sentences_of(WORDS))


@pytest.mark.parametrize("scale", [1, 50])
def test_factored_text(tmp_path, scale):
    model = random_model(3, 20, scale, words=["a", "NN"], tags=["NN", "DT"])
    tokens = ["a|NN", "NN|DT", "a", "|DT", "a|", "new|NN", "a|XX|more"]
    assert_matches_formula(model, rbmlm.load(saved(model, tmp_path / "m")), sentences_of(tokens))


@pytest.mark.parametrize(("bos", "eos"), [(True, False), (False, True), (False, False)])
def test_padding_switches(tmp_path, bos, eos):
    model = random_model(5)
    scorer = rbmlm.load(saved(model, tmp_path / "m"))
    with_ngrams = [text for text in sentences_of(WORDS) if bos or eos or text.count(" ") >= 4]
    assert_matches_formula(model, scorer, with_ngrams, bos=bos, eos=eos)


def test_the_packaged_reference_is_the_formula():
    model = random_model(classes=4, embedding=3)
    ids = np.array([[3], [5], [0]], np.int32)
    energies = reference.free_energy(model, reference.windows(ids, 3))
    np.testing.assert_allclose(-energies, ngram_scores(model, "a cat zzz"), atol=1e-5)


@pytest.mark.parametrize("scale", [5, 50])
def test_a_line_of_100_000_words(tmp_path, scale):
    model = random_model(5, 32, scale)
    scorer = rbmlm.load(saved(model, tmp_path / "m"))
    line = " ".join(random.Random(0).choices(WORDS, k=100_000))
    expected, scores = ngram_scores(model, line), scorer.score_lines(line.encode(), details=True)
    np.testing.assert_allclose(scores.ngram_scores, expected, rtol=0, atol=1e-4)
    assert scores.totals[0] == pytest.approx(expected.sum(), rel=1e-8)


@pytest.mark.quick
def test_a_trained_model_equals_the_formula(model_path, scorer):
    assert_matches_formula(rbmlm.read_model(model_path), scorer, toy_sentences(20, seed=5))


@given(st.lists(st.text(st.sampled_from(list("ab c\t\r\n<s>/\0\x85é")), max_size=30), max_size=8))
def test_a_score_does_not_depend_on_its_batch(scorer, sentences):
    assert scorer.score_batch(sentences) == [scorer.score(sentence) for sentence in sentences]


def test_lookup_finds_exactly_the_vocabulary(tmp_path):
    generator = random.Random(0)
    spellings = list(
        {"".join(generator.choices("ab\0", k=generator.randrange(1, 20))): 0 for _ in range(6000)}
    )
    known = spellings[::2]
    scorer = rbmlm.load(saved(random_model(words=known), tmp_path / "m"))
    expected = [3 + number // 2 if number % 2 == 0 else 0 for number in range(len(spellings))]
    assert scorer.engine.encode_lines(" ".join(spellings).encode()).ids.tolist() == expected
    assert scorer.vocabulary()[3:] == known


def test_unknown_flags_and_membership(scorer):
    flags = [ngram.unknown for ngram in scorer.full_scores("the zebra sees <s> .")]
    assert flags == [False, True, False, True, False, False, False]
    assert [
        ngram.unknown for ngram in scorer.full_scores("the man zebra", bos=False, eos=False)
    ] == [True]
    assert [word in scorer for word in ("man", "zebra", "<unk>", "", "the man")] == [True] + [
        False
    ] * 4


def test_single_ngrams_add_up_to_the_sentence(scorer):
    ngrams = ["<s> <s> a", "<s> a man", "a man </s>", "man </s> </s>"]
    assert sum(scorer.score_ngrams(ngrams)) == pytest.approx(scorer.score("a man"), abs=1e-5)
    assert scorer.free_energy("a man") == -scorer.score("a man")
    with pytest.raises(rbmlm.InputError, match="n-gram 2 has 2 words"):
        scorer.score_ngrams(["a b c", "a b"])


@pytest.mark.quick
def test_ids_score_like_text(scorer):
    encoded = scorer.engine.encode_lines(b"a man\n\nzebra the zebra\n")
    scores = scorer.score_ids(encoded.ids, encoded.lengths)
    assert scores.totals.tolist() == scorer.score_batch(["a man", "", "zebra the zebra"])
    assert scores.unknown_counts.tolist() == [0, 0, 2]


@pytest.mark.parametrize(
    ("ids", "lengths"),
    [
        ([10**6], [1]),
        ([-1], [1]),
        ([2**32 + 3], [1]),
        ([3], [2]),
        ([3], [2, -1]),
        ([3.5], [1]),
        ([], [2**31 - 1] * 2 + [2]),
    ],
)
def test_bad_ids_never_reach_the_kernel(scorer, ids, lengths):
    with pytest.raises(rbmlm.InputError):
        scorer.score_ids(ids, lengths)


def test_a_string_is_not_a_batch(scorer):
    with pytest.raises(TypeError, match="list of sentences"):
        scorer.score_batch("a man")


def test_threads_and_processes_share_a_scorer(scorer):
    sentences = toy_sentences(200)
    expected = scorer.score_batch(iter(sentences))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(scorer.score, sentences)) == expected
    assert len(pickle.dumps(scorer)) < 1000
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(scorer.score_batch, [sentences]) == expected


def test_unpickling_notices_another_model(tmp_path):
    pickled = pickle.dumps(rbmlm.load(saved(random_model(), tmp_path / "m")))
    saved(random_model(seed=1), tmp_path / "m")
    with pytest.raises(rbmlm.ModelError, match="no longer"):
        pickle.loads(pickled)
