"""References that do not belong to a list are refused, and those of a weak system are not."""

import random
import re

import pytest

import rbmlm
from rbmlm_rerank import Judge, ListFormat, NBestList, References
from support import write_lines

METRICS = ["bleu", "chrf", "wer", "cer"]
LATIN, HAN = "abcdefghijklmnopqrstuvwxyz", [chr(0x4E00 + n) for n in range(500)]


def language(seed, letters=LATIN, lengths=(2, 9)):
    """Return a function that draws words by Zipf's law."""
    generator = random.Random(seed)
    words = [
        "".join(generator.choices(letters, k=generator.randint(*lengths))) for _ in range(2000)
    ]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    return lambda count: generator.choices(words, weights, k=count)


def system(sentences, errors, draw=None, space=" "):
    """Return references, and a list in which a share of their words are replaced."""
    draw, generator = draw or language(0), random.Random(0)
    references = [draw(generator.randint(8, 20)) for _ in range(sentences)]
    hypotheses = [
        [
            space.join(draw(1)[0] if generator.random() < errors else word for word in words)
            for _ in range(2)
        ]
        for words in references
    ]
    return list(map(space.join, references)), NBestList.from_hypotheses(hypotheses)


def score(nbest, references, metric="wer", **options):
    judge = Judge(nbest, References(references), metric, **options)
    return judge.statistics.score(judge.statistics.first_choice())


def one_best(texts, **options):
    return NBestList.from_hypotheses([[text] for text in texts], **options)


@pytest.mark.parametrize("sentences", [12, 200])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda texts: [*texts[1:], texts[0]],
        lambda texts: texts[::-1],
        lambda texts: system(2 * len(texts), 0)[0][len(texts) :],
    ],
    ids=["shifted", "reversed", "of another set"],
)
def test_references_of_other_sentences(spoil, sentences):
    references, nbest = system(sentences, 0.3)
    with pytest.raises(rbmlm.InputError, match=r"line 1: .*other sentences.*--trust-refs"):
        score(nbest, spoil(references))
    assert score(nbest, spoil(references), trust_references=True) > 80


def test_a_line_that_is_missing_midway_is_found(cli, tmp_path):
    references, nbest = system(200, 0.3)
    path = write_lines(tmp_path / "n", map(bytes.decode, nbest.lines))
    right = write_lines(tmp_path / "right", references)
    wrong = write_lines(tmp_path / "wrong", [*references[:150], *references[151:], "the end"])
    command = ["nbest", "tune", path, "-o", tmp_path / "w", "--ref", right, wrong]
    error = cli(*command, status=1).err
    assert 135 < int(re.search(r"wrong, line (\d+): from about here", error)[1]) <= 155
    assert not (tmp_path / "w").exists()
    cli(*command, "--trust-refs")


def test_references_in_another_language():
    references, nbest = system(50, 0.3)
    # Names and numbers tie a source sentence to its own translation.
    sources = [f"{text[::-1]} {max(text.split(), key=len)}" for text in references]
    with pytest.raises(rbmlm.InputError, match="check their language"):
        score(nbest, sources)


@pytest.mark.parametrize("sentences", [1, 3, 10, 300])
def test_a_weak_system_is_judged(sentences):
    references, nbest = system(sentences, 0.8)
    assert score(nbest, references, "bleu") < 10
    references, nbest = system(sentences, 0.7, language(1, HAN, (1, 3)), space="")
    assert score(nbest, references, "cer") > 40


def test_sentences_that_repeat_are_judged():
    references = ["yes", "yes", "no", "yes", "no"] * 8
    assert score(one_best(["no", *references[1:]]), references) == 2.5
    assert score(one_best(["yes"] * 40), references) == 40
    assert score(one_best([""] * 40), references) == 100


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("recase", [str.upper, str.title, str.capitalize])
def test_references_in_another_case(metric, recase):
    plain, _ = system(6, 0)
    cased, perfect = list(map(recase, plain)), 100 * (metric in ("bleu", "chrf"))
    for references, output in ((cased, plain), (plain, cased)):
        with pytest.raises(rbmlm.InputError, match=r"line 1: has .*give --lowercase"):
            score(one_best(output), references, metric)
        assert score(one_best(output), references, metric, lowercase=True) == pytest.approx(perfect)
        assert abs(score(one_best(output), references, metric, lowercase=False) - perfect) > 0.5


def test_the_case_of_a_test_set_is_checked_although_the_dev_set_was_right(cli, tmp_path):
    path = write_lines(tmp_path / "n", ["0 ||| a man rides ||| F= 1 ||| 1"])
    references, weights = write_lines(tmp_path / "ref", ["a man rides"]), tmp_path / "w"
    cli("nbest", "tune", path, "--ref", references, "--metric", "wer", "-o", weights)
    write_lines(references, ["A MAN RIDES"])
    command = ["nbest", "rerank", path, "--ref", references, "--weights", weights]
    assert "give --lowercase" in cli(*command, status=1).err
    assert "before 0.00" in cli(*command, "--lowercase").err
    assert "before 100.00" in cli(*command, "--no-lowercase").err


def test_a_systems_own_mistakes_of_case_count():
    references = ["Then Bill met May in Nice", "So the Times said", "We saw Rose"]
    output = ["Then bill met may in Nice", "So the times said", "We saw Rose"]
    assert score(one_best(output), references) == pytest.approx(100 * 3 / 13)


def test_raw_references_for_tokenised_output():
    raw = ["yes, he came.", "she left.", "we stayed, too."]
    tokenised = [re.sub("[.,]", r" \g<0>", text) for text in raw]
    for references, output in ((raw, tokenised), (tokenised, raw)):
        with pytest.raises(rbmlm.InputError, match="give --tokenize 13a"):
            score(one_best(output), references)
        assert score(one_best(output), references, tokenize="13a") == 0
        assert score(one_best(output), references, tokenize="none") > 50
    assert score(one_best(raw), raw) == 0


@pytest.mark.parametrize(
    ("subwords", "text"),
    [
        ("bpe", "a ri@@ der"),
        ("opennmt", "a ri￭ der"),
        ("wordpiece", "a ri ##der"),
        ("sentencepiece", "▁a ▁ri der"),
    ],
)
def test_a_list_in_subwords(subwords, text):
    with pytest.raises(rbmlm.InputError, match=f"give --undo {subwords}"):
        score(one_best([text]), ["a rider"])
    assert score(one_best([text], form=ListFormat(subwords=subwords)), [text]) == 0
    kept = one_best([text + " x"], form=ListFormat(subwords="none"))
    assert score(kept, [text]) == pytest.approx(100 / 3)
