"""The stand-in for the kenlm module. Its contract is also held against the real one."""

import copy
import math
import pickle

import pytest

import rbmlm
from rbmlm_adapters import kenlm as ours
from support import likelihood_model, random_model, saved, source_model, word_log_probabilities

MODEL = likelihood_model(words=["a", "b", "café"])
ARPA = """\\data\\
ngram 1=6
ngram 2=4
ngram 3=2

\\1-grams:
-2.0	<unk>	0
0	<s>	-0.3
-0.9	</s>	0
-0.5	a	-0.2
-0.6	b	-0.1
-0.7	café	0

\\2-grams:
-0.2	<s> a	-0.1
-0.3	a b	-0.1
-0.4	b </s>	0
-0.5	b a	0

\\3-grams:
-0.1	<s> a b
-0.2	a b </s>

\\end\\
"""


@pytest.fixture(scope="module", params=["ours", "real"])
def kenlm(request):
    if request.param == "ours":
        return ours
    return pytest.importorskip("kenlm", reason="needs the kenlm module, which is slow to build")


@pytest.fixture(scope="module")
def model(kenlm, tmp_path_factory):
    path = tmp_path_factory.mktemp("kenlm") / "lm"
    if kenlm is ours:
        saved(MODEL, path)
    else:
        path.write_text(ARPA)
    config = kenlm.Config()
    config.load_method, config.show_progress = kenlm.LoadMethod.LAZY, False
    return kenlm.Model(str(path), config)


@pytest.mark.parametrize("bos", [True, False])
@pytest.mark.parametrize("eos", [True, False])
@pytest.mark.parametrize("text", ["a b zebra café a", "", " a\tb\n", "a\fb\v a"])
def test_every_way_to_score_agrees(kenlm, model, text, bos, eos):
    state, after, steps = kenlm.State(), kenlm.State(), []
    (model.BeginSentenceWrite if bos else model.NullContextWrite)(state)
    for word in text.split() + ["</s>"] * eos:
        full = model.BaseFullScore(state, word, kenlm.State())
        assert full.log_prob == model.BaseScore(state, word, after)
        steps.append((full.log_prob, full.ngram_length, full.oov))
        state, after = after, state
    assert list(model.full_scores(text, bos=bos, eos=eos)) == steps
    total = pytest.approx(sum(step[0] for step in steps), abs=1e-4)
    assert model.score(text, bos, eos) == model.score(text.encode(), bos, eos) == total
    if kenlm is ours:
        assert (
            word_log_probabilities(MODEL, " ".join(text.split()), bos, eos).sum() / math.log(10)
            == total
        )


def test_lengths_unknown_words_and_markers(kenlm, model):
    assert [each[1:] for each in model.full_scores("a b")] == [(2, False), (3, False), (3, False)]
    assert [each[1:] for each in model.full_scores("a b", False, False)] == [(1, False), (2, False)]
    if kenlm is ours:
        lengths = [each[1] for each in model.full_scores("a b a </s> a b <s> a", eos=False)]
        assert lengths == [2, 3, 3, 3, 1, 2, 3, 2]
    assert next(model.full_scores("zebra"))[1:] == (1, True)
    assert model.score("a b </s>", eos=False) == pytest.approx(model.score("a b"))
    assert model.score("<s> a b", bos=False) == pytest.approx(model.score("a b"))
    assert model.perplexity("a b") == pytest.approx(10 ** (-model.score("a b") / 3))
    known = ["a", "café", b"b", "<s>", "</s>"]
    assert [word for word in [*known, "<unk>", "zebra", "", "a b", "a\n"] if word in model] == known
    new, unknown = kenlm.State, model.score("zebra", False, False)
    for word in ("", "a b", "a\tb", "a\f", "<unk>"):
        assert model.BaseScore(new(), word, new()) == pytest.approx(unknown)


def test_bytes_that_are_not_utf_8_are_an_unknown_word(model):
    text, alike = b"a caf\xe9s b\x0c\xff caf\xc3\xa9", "a zebra b zebra café"
    assert list(model.full_scores(text)) == list(model.full_scores(alike))
    assert model.score(text) == model.score(alike)
    assert model.perplexity(text) == model.perplexity(alike)
    assert b"caf\xe9" not in model


def test_states_are_values(kenlm, model):
    def state_after(words):
        state = kenlm.State()
        model.BeginSentenceWrite(state)
        for word in words.split():
            model.BaseScore(copy.copy(state), word, state)
        return state

    first, second, third = map(state_after, ["a b", "b a b", "a"])
    assert first == second != third
    assert len({first, second, third}) == 2
    assert (first < third) != (first > third)
    copies = [first.__copy__(), first.__deepcopy__()]
    model.NullContextWrite(first)
    assert first == kenlm.State() != second
    assert copies == [second, second]


def test_the_model_as_an_object(kenlm, model, tmp_path):
    assert (model.order, repr(model)) == (3, "<Model from b'lm'>")
    assert pickle.loads(pickle.dumps(model)).score("a") == model.score("a")
    assert kenlm.LanguageModel(model.path).order == 3
    with pytest.raises(OSError, match="absent"):
        kenlm.Model(str(tmp_path / "absent"))
    with pytest.raises(TypeError):
        model.score(None)


@pytest.mark.parametrize(
    "other", [random_model, source_model, lambda: likelihood_model(backward=True), None]
)
def test_another_kind_of_model_is_refused_with_the_remedy(tmp_path, other):
    path = tmp_path / "m"
    saved(other(), path) if other else path.write_text("a man")
    with pytest.raises(rbmlm.ModelError, match=r"rbmlm train .* --objective likelihood"):
        ours.Model(path)
