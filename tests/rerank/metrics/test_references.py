"""References as people keep them, against sacrebleu on the clean text."""

import re

import pytest
import sacrebleu

import rbmlm
from rbmlm_rerank import Judge, NBestList, References
from support import write_lines

OUTPUT = ["the old man sees a dog today .", "a horse rides over the hills ."]
FIRST = ["the old man sees a cat today .", "one horse rides over those hills ."]
SECOND = ["an old man sees a dog today .", "a horse rides over the hill ."]
ONE, TWO = (
    sacrebleu.corpus_bleu(OUTPUT, each, tokenize="none").score
    for each in ([FIRST], [FIRST, SECOND])
)


def score(tmp_path, lines, *arguments, output=OUTPUT, ids=None, **options):
    nbest = NBestList.from_hypotheses([[each] for each in output], ids=ids)
    judge = Judge(nbest, write_lines(tmp_path / "ref", lines), *arguments, **options)
    return judge.statistics.score(judge.statistics.first_choice())


@pytest.mark.parametrize(
    ("lines", "options", "expected"),
    [
        (list(map("\t".join, zip(FIRST, SECOND, strict=True))), {}, TWO),
        ([f"{FIRST[0]}\t", f"{FIRST[1]}\t"], {}, ONE),
        ([FIRST[0].replace(" ", "\t", 1), FIRST[1]], {}, ONE),
        ([each.replace(" ", "\t") for each in FIRST], {"num_refs": 1}, ONE),
        ([each.replace("o", "o@@ ") for each in FIRST], {}, ONE),
        (["▁" + each.replace(" ", " ▁").replace("o", " o") for each in FIRST], {}, ONE),
        ([re.sub(r"\Bo", " ##o", each) for each in FIRST], {}, ONE),
        ([re.sub(r"\Bo", "\xa0##o", each) for each in FIRST], {}, ONE),
        ([f"[CLS] {each} [SEP]" for each in FIRST], {}, ONE),
        ([f"<s> {each} </s>" for each in FIRST], {}, ONE),
        ([f"1 {FIRST[1]}", f"0\t{FIRST[0]}"], {}, ONE),
        ([f"b\t{FIRST[1]}\t{SECOND[1]}", f"a {FIRST[0]}\t{SECOND[0]}"], {"ids": ["a", "b"]}, TWO),
    ],
)
def test_each_form_scores_as_the_clean_one(tmp_path, caplog, lines, options, expected):
    assert ONE < TWO
    assert score(tmp_path, lines, **options) == pytest.approx(expected)
    assert not caplog.text


@pytest.mark.parametrize(
    ("lines", "ids", "cause"),
    [
        ([f"u {FIRST[0]}"], ["u", "v"], "has no line that starts with v"),
        ([f"x {FIRST[0]}", f"y {FIRST[1]}"], ["u", "v"], "has no line that starts with u"),
        ([f"{OUTPUT[0]} (u)", f"{OUTPUT[1]} (v)"], ["u", "v"], "has no line that starts with u"),
        (["u a", "v b", "u c"], ["u", "v"], "line 3: repeats the id u of line 1"),
        ([f"u1 {FIRST[0]}", f"u2 {FIRST[1]}"], None, "line 1: the lines start with ids"),
        (["a\tb", "a\tb\tc"], None, "line 2: has 3 columns, not 2; give --num-refs"),
        (
            ["u a man", "w more", "v a horse"],
            ["u", "v"],
            "line 2: .*no hypothesis for w.*--partial",
        ),
        (['{"text": "a"}'] * 2, None, "line 1: is JSON"),
    ],
)
def test_ambiguous_references_are_refused(tmp_path, lines, ids, cause):
    with pytest.raises(rbmlm.InputError, match=cause):
        score(tmp_path, lines, ids=ids)


def test_named_sentences_with_more_references_or_none_named(tmp_path):
    keyed = [f"u {FIRST[0]}", "w more", f"v {FIRST[1]}"]
    assert score(tmp_path, keyed, ids=["u", "v"], partial=True) == pytest.approx(ONE)
    assert score(tmp_path, OUTPUT, ids=["u", "v"]) == pytest.approx(100)


@pytest.mark.parametrize("metric", ["wer", "cer"])
@pytest.mark.parametrize("space", ["\xa0", "\u202f", "\u2009", "\u3000"])
def test_every_space_separates_words(tmp_path, metric, space):
    plain, typeset = "10 000 euros !", f"10{space}000 euros{space}!"
    assert score(tmp_path, [typeset], metric, output=[plain]) == 0
    assert score(tmp_path, [plain], metric, output=[typeset]) == 0


def test_decomposed_accents_are_the_same_letters(tmp_path):
    assert score(tmp_path, ["un cafe\u0301"], "wer", output=["un caf\xe9"]) == 0


def test_opennmts_joiners_are_undone(tmp_path):
    references = ["a ri￭ der ￭, well ￭ - ￭ made"]
    assert score(tmp_path, references, "wer", output=["a rider, well-made"]) == 0


def test_masked_digits_are_no_wordpieces(tmp_path):
    text = "the ##th win by ## points"
    assert score(tmp_path, [text], "wer", output=["the tenth win by ## points"]) == 100 / 6
    assert score(tmp_path, [text], "wer", output=[text]) == 0


def test_character_error_rate(tmp_path):
    assert score(tmp_path, ["kitten  sat"], "cer", output=["sitting sat"]) == pytest.approx(30)
    assert score(tmp_path, ["我 喜欢 猫"], "cer", output=["我喜欢狗"]) == pytest.approx(25)


@pytest.mark.parametrize("text", ["他们明天去北京看朋友。", "วันนี้อากาศดีมากเราไปเที่ยวกัน"])
def test_bleu_and_wer_refuse_text_with_no_spaces(tmp_path, text):
    for metric in ("bleu", "wer"):
        with pytest.raises(rbmlm.InputError, match=r"--metric cer.*--tokenize char"):
            score(tmp_path, [text], metric, output=[text])
    wer = score(tmp_path, [text], "wer", output=[text[1:]], tokenize="char")
    assert wer == pytest.approx(100 / len(text))
    assert score(tmp_path, [text], output=[text], tokenize="char") == pytest.approx(100)
    spaced = " ".join(re.findall("..?", text))
    assert score(tmp_path, [spaced], output=[spaced]) == pytest.approx(100)


def test_references_in_memory_must_fit():
    with pytest.raises(rbmlm.InputError, match="1 sentences, but references for 2"):
        Judge(NBestList.from_hypotheses([["a"]]), References(FIRST))
