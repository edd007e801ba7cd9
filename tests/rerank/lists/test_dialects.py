"""What decoders other than Moses write, and lists that must not be misread."""

import json
import re

import numpy as np
import pytest

import rbmlm
from rbmlm_rerank import (
    FeatureWeights,
    Judge,
    ListFormat,
    NBestList,
    References,
    rerank,
    with_features,
)
from support import write_lines

GOOD = ["the man sees a dog .", "a horse rides a man ."]
BAD = ["man the a sees dog .", "a a rides horse man ."]
HYPOTHESES = [[bad, good] for bad, good in zip(BAD, GOOD, strict=True)]
FLAT = [(n, place, text) for n, each in enumerate(HYPOTHESES) for place, text in enumerate(each)]
COUNTED = ["--per-sentence", 2]


def each_line(template):
    return [template.format(n=n, rank=place + 1, text=text) for n, place, text in FLAT]


def each_sentence(record):
    return [json.dumps(record(n, texts)) for n, texts in enumerate(HYPOTHESES)]


LISTS = {
    "sockeye": each_sentence(
        lambda n, texts: {
            "sentence_id": n + 1,
            "translation": texts[0],
            "translations": [*texts, ""],
            "scores": [[1, 9], [2, 0], [float("inf"), 0]],
        }
    ),
    "plain json": each_sentence(lambda n, each: {"id": n, "hypotheses": each, "scores": [-1, -2]}),
    "bare json": each_sentence(lambda _, texts: {"hypotheses": texts}),
    "nemo": each_line("{text}\t-{rank}.0"),
    "ctranslate2": each_line("-{rank} ||| {text}"),
    "two fields": each_line("{n} ||| {text}"),
    "no ids": each_line("{text} ||| lm_0=-{rank} ||| -{rank}"),
    "text": [*each_line("{text}"), ""],
    "word scores": [
        f"{n} ||| {text} ||| F0= -{place + 1} WordScores={' -1' * (2 + place)} ||| -{place + 1}"
        for n, place, text in FLAT
    ],
    "sentence marks": each_line("{n} ||| </s><s> {text}</s> <pad> ||| F0= -{rank} ||| -{rank}"),
}
FLAGS = dict.fromkeys(["nemo", "no ids", "ctranslate2"], COUNTED)
FLAGS["text"] = ["--format", "text", *COUNTED]


@pytest.mark.parametrize("dialect", LISTS)
def test_each_dialect_from_add_to_rerank(cli, model_path, scorer, tmp_path, dialect):
    nbest, added = write_lines(tmp_path / "n", LISTS[dialect]), tmp_path / "added"
    cli("nbest", "add", nbest, "--model", model_path, "-o", added, *FLAGS.get(dialect, []))
    found = NBestList.read(added)
    assert (found.texts, found.starts.tolist()) == ([text for *_, text in FLAT], [0, 2, 4])
    assert found.totals.tolist() == [-1, -2, -1, -2]
    assert len(found.dense) + len(found.optional) == 2
    assert found.column("RBMLM0")[:, 0] == pytest.approx(scorer.score_batch(found.texts), abs=1e-5)
    references = write_lines(tmp_path / "ref", GOOD)
    cli("nbest", "tune", added, "--ref", references, "-o", tmp_path / "w", "--restarts", 2)
    weights = FeatureWeights.read(tmp_path / "w")
    assert rerank(found, weights).best() == BAD  # two sentences are too few to learn from
    weights.values["RBMLM0"] = [100]
    weights.write(tmp_path / "w")
    assert cli("nbest", "rerank", added, "--weights", tmp_path / "w").lines == GOOD


@pytest.mark.parametrize("dialect", ["nemo", "no ids", "ctranslate2"])
def test_a_list_with_no_ids_needs_a_count_only_to_be_ranked(cli, model_path, tmp_path, dialect):
    nbest = write_lines(tmp_path / "n", LISTS[dialect])
    added = write_lines(tmp_path / "a", cli("nbest", "add", nbest, "--model", model_path).lines)
    assert added.read_text().startswith(f"{BAD[0]} ||| ")
    weights = write_lines(tmp_path / "w", ["Model0= 0", "RBMLM0= 1"])
    command = ["nbest", "rerank", added, "--weights", weights]
    assert "--per-sentence N" in cli(*command, status=1).err
    assert "no multiple of" in cli(*command, "--per-sentence", 3, status=1).err
    assert cli(*command, *COUNTED).lines == GOOD


FIRST = "0 ||| a ||| LM0= 1 2 ||| 1"


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([FIRST, "0 ||| a ||| b ||| LM0= 1 2 ||| 1"], "line 2: .*must not hold `|||`"),
        (["0 ||| a ||| b ||| LM0= 1 2 ||| 1", FIRST], "line 1: .*must not hold `|||`"),
        (["0 ||| a ||| 1 ||| 1", "0 ||| a ||| 7 ||| 2 ||| 2"], "line 2: .*must not hold `|||`"),
        ([FIRST, "0 ||| a ||| LM0= 1"], "line 2: the feature LM0 has 1 values"),
        ([FIRST, "0 ||| a ||| LM0= 1 2 ||| -"], "line 2: the total"),
        ([FIRST, "0 ||| a ||| LM0= 1 2-3 ||| 1"], "line 2: '2-3'"),
        ([FIRST, "0 ||| a ||| LM1= 1 2 ||| 1"], "line 2: the feature LM0 has 0"),
        ([FIRST, "x ||| a ||| LM0= 1 2 ||| 1"], "line 2: .*--ids names"),
        ([FIRST + " ||| 0-0", FIRST], "line 2: .*cut short"),
        (["-0.5 ||| a b ||| -0.2 -0.3"], "line 1: the id '-0.5' is not a whole number"),
        (["score ||| text", "-0.5 ||| a"], "line 1: expected `score ||| words`"),
        (["-0.5 ||| a", "-0.7 ||| b", "x ||| c"], "line 3: expected `score ||| words`"),
        (["0 ||| a", "0 ||| b", "0 ||| c ||| d"], "line 3: the hypothesis holds"),
        (["B-52 bombers fly .", "B-52 bomber flies ."], "line 1: .*--format text"),
        (["84-121-0003 a transcript", "84-121-0004 another"], "line 1: .*--format text"),
        (['{"hypotheses": ["a"], "scores": [1, 2]}'], "line 1: there are 1 hypotheses, but 2"),
        (['{"hypotheses": ["a"], "scores": ["1"]}'], "line 1: .*not a number"),
        (['{"hypotheses": "a man"}'], "line 1: .*must be lists"),
        (['{"id": 0, "hypotheses": ["a"]}'] * 2, "line 2: repeats the id"),
        (['{"hypotheses":', '["a"]}'], "line 1: .*write JSON lines"),
        (['{"text": "a"}'], 'line 1: expected an object with "hypotheses"'),
    ],
)
def test_add_names_a_bad_line(cli, model_path, tmp_path, lines, cause):
    nbest = write_lines(tmp_path / "n", lines)
    error = cli("nbest", "add", nbest, "--model", model_path, "-o", tmp_path / "o", status=1).err
    assert re.search(cause.replace("|||", r"\|\|\|"), error), error


@pytest.mark.parametrize(
    ("encoding", "flags"), [("latin-1", ["--encoding=latin-1"]), ("utf-16", [])]
)
def test_a_list_keeps_its_encoding(cli, model_path, tmp_path, encoding, flags):
    nbest, added, ranked = (tmp_path / name for name in ("n", "added", "ranked"))
    nbest.write_bytes("0 ||| él süß ||| F= 1 ||| 1\n".encode(encoding))
    cli("nbest", "add", nbest, "--model", model_path, "-o", added, *flags)
    weights = write_lines(tmp_path / "w", ["F= 1", "RBMLM0= 0"])
    cli("nbest", "rerank", added, "--weights", weights, "--sort", "-o", ranked, *flags)
    for path in (added, ranked):
        assert path.read_bytes().decode(encoding).startswith("0 ||| él süß ||| F= 1 RBMLM0=")


@pytest.mark.parametrize("keys", [["0", "1"], ["007", "003"], ["20260101555", "b"], ["12", "3"]])
@pytest.mark.parametrize("dialect", ["kaldi", "json"])
def test_an_utterances_id_is_a_string(cli, model_path, tmp_path, keys, dialect):
    lines = [f"{keys[n]}-{place + 1} {text}" for n, place, text in FLAT]
    if dialect == "json":
        lines = each_sentence(lambda n, texts: {"id": keys[n], "hypotheses": texts})
    keyed = [f"{key} {text}" for key, text in zip(keys, GOOD, strict=True)]
    nbest, added = write_lines(tmp_path / "n", lines), tmp_path / "added"
    cli("nbest", "add", nbest, "--model", model_path, "-o", added)
    weights = write_lines(tmp_path / "w", ["Rank0= 0", "Place0= 0", "RBMLM0= 1"])
    judged = "--ref", write_lines(tmp_path / "ref", keyed[::-1]), "--metric", "wer"
    result = cli("nbest", "rerank", added, "--weights", weights, *judged)
    assert result.lines == keyed
    assert "after 0.00" in result.err


def test_kaldis_ranks_count_and_not_the_order_of_sorted_lines(tmp_path):
    nbest = NBestList.read(write_lines(tmp_path / "n", ["u-10 ten", "u-2 two", "u-1 one"]))
    assert nbest.texts == ["one", "two", "ten"]


def test_costs_are_matched_by_id_and_named_by_place(cli, tmp_path):
    nbest = write_lines(tmp_path / "n", ["u-1 a men", "u-2 a man"])
    dev, test = (write_lines(tmp_path / name, ["u-2 1", "u-1 5"]) for name in ("dev.am", "x.am"))
    weights = write_lines(tmp_path / "w", ["Rank0= 1", "Cost0= 1"])
    command = ["nbest", "rerank", nbest, "--weights", weights, "--kaldi-cost"]
    assert cli(*command, dev).lines == cli(*command, test).lines == ["u a man"]
    assert "is also an input" in cli(*command, test, "-o", test, status=1).err
    assert "feature Am has no weight" in cli(*command, f"Am={test}", status=1).err
    for name in ("XAm0", "DevAm0"):  # as the first release named them
        write_lines(weights, ["Rank0= 1", f"{name}= 1"])
        result = cli(*command, test)
        assert (result.lines, "by their order" in result.err) == (["u a man"], name == "DevAm0")
    assert "line 2: " in cli(*command, write_lines(test, ["u-1 5"]), status=1).err
    assert "has a cost already" in cli(*command, write_lines(test, ["u-1 5"] * 2), status=1).err


def test_only_a_list_that_loses_nothing_is_replaced_in_place(cli, model_path, tmp_path):
    nbest = write_lines(tmp_path / "n", [FIRST])
    command = ["nbest", "add", nbest, "--model", model_path, "-o", nbest]
    cli(*command)
    assert "RBMLM0=" in nbest.read_text()
    write_lines(nbest, ["S-0\tx", "H-0\t-1\ta"])
    assert "is also an input" in cli(*command, status=1).err


def numbered(path, ids):
    return write_lines(path, [f"{key} ||| h{at} ||| F= 1 ||| 1" for at, key in enumerate(ids)])


def test_a_missing_id_keeps_its_line(tmp_path, caplog):
    nbest = numbered(tmp_path / "n", [2, 0])
    assert rerank(NBestList.read(nbest), FeatureWeights({"F": [1]})).best() == ["h1", "", "h0"]
    assert "no hypothesis for 1 of its 3 ids, first for 1" in caplog.text
    with pytest.raises(rbmlm.InputError, match="--sentences 10000001 is beyond"):
        NBestList.read(nbest, sentences=10_000_001)


@pytest.mark.parametrize("ids", [[1, 2, 3], [17, 204, 950]])
def test_ids_that_are_not_line_numbers_from_0(tmp_path, ids):
    nbest = numbered(tmp_path / "n", ids)
    with pytest.raises(rbmlm.InputError, match=f"--ids names.*--sentences {ids[-1] + 1}"):
        NBestList.read(nbest)
    assert NBestList.read(nbest, ListFormat(ids="names")).keys == list(map(str, ids))
    assert NBestList.read(nbest, sentences=ids[-1] + 1).sentences == ids[-1] + 1


@pytest.mark.parametrize(
    "template",
    ["{n} ||| {text} ||| F= 1 ||| 1", "u{n} ||| {text}", "H-{n}\t-1\t{text}", "u{n}-{rank} {text}"],
)
def test_joined_lists_are_refused_unless_they_are_to_be_merged(cli, model_path, tmp_path, template):
    nbest, added = write_lines(tmp_path / "n", each_line(template) * 2), tmp_path / "added"
    command = ["nbest", "add", nbest, "--model", model_path, "-o", added]
    flags = ["--format", "kaldi"] * template.endswith("{rank} {text}")
    assert re.search("line 5: the id u?0 comes back.*--merge", cli(*command, *flags, status=1).err)
    cli(*command, *flags, "--merge")
    with pytest.raises(rbmlm.InputError, match="line 5: "):
        NBestList.read(added)
    assert sorted(NBestList.read(added, ListFormat(merge=True)).hypotheses(1)) == sorted(
        HYPOTHESES[1] * 2
    )


def test_a_kaldi_list_may_go_rank_by_rank(tmp_path):
    nbest = write_lines(tmp_path / "n", ["u-1 a", "v-1 b", "u-2 c", "v-2 d"])
    assert NBestList.read(nbest).texts == ["a", "c", "b", "d"]


@pytest.mark.parametrize(
    "scores",
    [["-0.5", "-1.5e-01", "-3", "-4"], ["0", "-2", "0", "-1"], [".9", "0.4", "0.8", "0.1"]],
)
def test_a_score_before_the_words_is_no_id(tmp_path, scores):
    nbest = write_lines(tmp_path / "n", map("{} ||| {}".format, scores, ["a b", "", "7", "d"]))
    found = NBestList.read(nbest, ListFormat(per_sentence=2))
    assert (found.keys, found.hypotheses(0), found.hypotheses(1)) == (None, ["a b", ""], ["7", "d"])
    assert found.totals.tolist() == list(map(float, scores))


def test_an_id_with_a_point_is_no_score(tmp_path):
    nbest = write_lines(tmp_path / "n", ["1.1 ||| a", "1.1 ||| b", "1.2 ||| c", "1.2 ||| d"])
    assert NBestList.read(nbest).keys == ["1.1", "1.2"]


@pytest.mark.parametrize(
    "template",
    [
        "{}<eos>",
        "<sos/eos> {} <sos/eos>",
        "<BOS> {} <EOS> <PAD> <PAD>",
        "[CLS] {} [SEP] [PAD]",
        "<|startoftranscript|><|en|><|notimestamps|> {}<|endoftext|>",
        "{}<end_of_turn>",
        "{}<\uff5cend\u2581of\u2581sentence\uff5c>",
    ],
)
def test_special_tokens_around_a_hypothesis_are_left_out(tmp_path, template):
    nbest = write_lines(tmp_path / "n", [f"0 ||| {template.format('a man')} ||| F= 1 ||| 1"])
    assert NBestList.read(nbest).texts == ["a man"]


def test_markup_inside_a_hypothesis_stays(tmp_path):
    texts = ["now <s>ten</s>", "a </s> b", "<unk> a <unk>", "[noise] a <laugh>", "<b>a</b>", "eos"]
    assert NBestList.from_hypotheses([texts]).texts == texts


def test_wordpieces_are_joined():
    nbest = NBestList.from_hypotheses(
        [["un ##believ ##able ## x"]], form=ListFormat(subwords="wordpiece")
    )
    assert nbest.texts == ["unbelievable ## x"]


def test_a_list_in_memory(scorer):
    scores = np.array([[-1, -2], [-1, -2]], np.float32)
    plain = NBestList.from_hypotheses(HYPOTHESES, scores, features={"Mine": [[0, 0], [1, 1]]})
    nbest = with_features(plain, {"RBMLM0": scorer})
    assert list(plain.dense) == ["Model0", "Mine"]
    assert nbest.dense["RBMLM0"][:, 0] == pytest.approx(scorer.score_batch(nbest.texts))
    judge = Judge(nbest, References([GOOD[0], [GOOD[1], "other"]]))
    ranking = rerank(nbest, FeatureWeights({"Model0": [0], "Mine": [0], "RBMLM0": [1]}))
    assert ranking.compare(judge).after == pytest.approx(100)
    assert ranking.best() == GOOD
    assert next(ranking.sorted_lines()).startswith(f"0 ||| {GOOD[0]} ||| Model0= -2.0 ".encode())
    assert rerank(plain, FeatureWeights({"Model0": [1], "Mine": [0]})).best() == BAD
    with pytest.raises(rbmlm.InputError, match="sentence 2: there are 2 hypotheses, but 1"):
        NBestList.from_hypotheses(HYPOTHESES, [[1, 2], [1]])
