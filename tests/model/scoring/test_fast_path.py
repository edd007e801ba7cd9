"""Shared windows and the fast path give exactly what scoring each line by itself does."""

import random
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rbmlm
from rbmlm.kernels.scoring import empty_score_cache, score_sentences
from rbmlm.scoring.local_decoder import LocalDecoder
from support import WORDS, likelihood_model, ngram_scores, random_model, saved

TOKENS = [*WORDS, "zebra", "<s>", "</s>", "<unk>", "a|NN", "CAT", "e\u0301", "\ufeffb", "12", "\0"]
TEXTS = st.lists(st.sampled_from([*TOKENS, " ", " ", " ", "\t", "\n", "\r"])).map("".join)
# Prints the peak of many short calls. tracemalloc counts all threads, so it gets its own process.
PEAK_MEMORY = """
import sys, tracemalloc, rbmlm
scorer = rbmlm.load(sys.argv[1])
decoder, sentence = scorer.decoder(), "a man " * 300

def use():
    for _ in range(200):
        scorer.score(sentence if "man" in scorer else "")
        decoder.step(decoder.begin(), "man")

use()
tracemalloc.start()
use()
print(tracemalloc.get_traced_memory()[1])
"""


@pytest.fixture(scope="module", params=["plain", "folding", "factored", "likelihood"])
def any_scorer(request, tmp_path_factory):
    make = likelihood_model if request.param == "likelihood" else random_model
    model = make(3, 20, tags=["NN"]) if request.param == "factored" else make(3, 20)
    if request.param == "folding":
        model.text = rbmlm.TextSettings(lowercase=True, fold_digits=True, unicode_form="NFKC")
    return rbmlm.load(saved(model, tmp_path_factory.mktemp("short") / "m"))


@given(TEXTS, st.booleans(), st.booleans())
def test_one_sentence_and_one_word(any_scorer, text, bos, eos):
    scores = any_scorer.score_lines(text.replace("\n", " ").encode() + b"\n", bos=bos, eos=eos)
    assert any_scorer.score(text, bos, eos) == scores.totals[0]
    assert (text in any_scorer) == (scores.word_counts[0] == 1 and not scores.unknown_counts[0])


@given(st.lists(TEXTS, max_size=4), st.booleans())
def test_one_step(any_scorer, phrases, lookahead):
    decoder = any_scorer.decoder(lookahead=lookahead)
    in_batches, state = super(LocalDecoder, decoder), decoder.begin()
    for phrase in phrases:
        step = decoder.step(state, phrase)
        assert [step] == in_batches.extend([(state, phrase)])
        state = step[1]
    assert decoder.end([state]) == in_batches.end([state])


@pytest.mark.quick
def test_text_of_any_length_around_the_limit(scorer):
    decoder = scorer.decoder()
    for text in ("a " * words for words in (127, 128, 129, 1999, 2000, 2001, 9000)):
        assert scorer.score(text) == scorer.score_batch([text])[0]
        score, state, _ = decoder.step(decoder.begin(), text)
        assert score + decoder.end([state])[0] == pytest.approx(scorer.score(text))
        assert text not in scorer


def test_wrong_input_is_named(scorer):
    decoder = scorer.decoder()
    for call in (
        scorer.score,
        scorer.__contains__,
        lambda text: decoder.step(decoder.begin(), text),
    ):
        with pytest.raises(rbmlm.InputError, match="lone surrogate"):
            call("a \ud800")
        for wrong in (b"a", None):
            with pytest.raises(TypeError):
                call(wrong)
    for state, cause in [(b"", "not one of this model's"), (b"\xff\xff\0\0" * 2, "out of range")]:
        with pytest.raises(rbmlm.InputError, match=cause):
            decoder.step(state, "a")


@pytest.mark.parametrize("error", [TypeError, AttributeError])
def test_a_bug_in_the_fast_path_is_not_hidden(model_path, error):
    def broken(_):
        raise error

    scorer = rbmlm.load(model_path)
    scorer.engine.fast_path.prepare_ascii, decoder = broken, scorer.decoder()
    for call in (
        scorer.score,
        scorer.__contains__,
        lambda text: decoder.step(decoder.begin(), text),
    ):
        with pytest.raises(error):
            call("a")


def test_the_fast_path_makes_no_array_and_leaks_nothing(model_path):
    peak = int(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, model_path]))
    assert peak < 2400  # what the ids of that sentence alone would take


def hypotheses(seed, count=300):
    """Lines that each differ a little from the one before."""
    generator, words = random.Random(seed), []
    for _ in range(count):
        at = generator.randrange(len(words) + 1)
        words[at : at + generator.randrange(3)] = generator.choices(
            TOKENS, k=generator.randrange(4)
        )
        yield " ".join(words[: generator.choice([at + 1, 999])]) + generator.choice(["", " ", "s"])


@pytest.mark.parametrize("seed", range(3))
def test_a_line_does_not_depend_on_its_neighbours(any_scorer, seed):
    lines = [f"{line}\n".encode() for line in hypotheses(seed)]
    lines += [b"a b " * 200 + end for end in (b"cat\n", b"b\n")]
    together = any_scorer.score_lines(b"".join(lines), details=True)
    apart = rbmlm.Scores.join(any_scorer.score_lines(line, details=True) for line in lines)
    for one, other in zip(together, apart, strict=True):
        np.testing.assert_array_equal(one, other)


def test_a_window_that_was_seen_is_not_scored_again(model_path, scorer):
    ids, lengths, _ = scorer.engine.encode_lines(b"a man sees a dog\na man sees a horse\n")
    score_cache, totals = empty_score_cache(), np.empty(2)

    def score(sentences):
        room = np.empty(20, np.int32), totals, np.empty(0)
        score_sentences(
            scorer.engine.folded.tables,
            ids,
            lengths[:sentences],
            True,
            True,
            *room,
            None,
            score_cache,
        )

    score(1)
    score_cache.view(np.float64)[:, 1] += 100  # marks the windows that are taken from it
    score(2)
    exact = ngram_scores(rbmlm.read_model(model_path), "a man sees a horse").sum()
    assert totals[1] == pytest.approx(exact + 400, abs=1e-4)
