"""The lists that speech people publish, and `--normalize`."""

import importlib.util
import json
import re

import pytest

from rbmlm import InputError
from rbmlm_rerank import Judge, ListFormat, NBestList, References, with_features
from support import needs, write_lines

GOOD = ["the man sees a dog", "a horse rides a café"]
BAD = ["man the a sees dog", "a a rides horse café"]
KEYS, SCORES = ["u1", "007"], [-1.5, -2.5]
UTTERANCES = list(zip(KEYS, BAD, GOOD, strict=True))
HYPORADISE = [
    {"id": key, "input": [bad, good], "output": good, "am_score": SCORES}
    for key, bad, good in UTTERANCES
]
ESPNET = {
    "utts": {
        key: {
            "output": [
                {"rec_text": f"▁{text.replace(' ', '▁')}<eos>", "score": score, "text": good}
                for text, score in zip([bad, good], SCORES, strict=True)
            ],
            "utt2spk": "{[",
        }
        for key, bad, good in UTTERANCES
    }
}
UNNAMED = [
    {"input": each["input"], "output": each["output"], "score": SCORES} for each in HYPORADISE
]


@pytest.mark.parametrize("indent", [None, 4])
@pytest.mark.parametrize("document", [HYPORADISE, ESPNET, UNNAMED])
def test_a_document_is_its_own_reference(cli, model_path, scorer, tmp_path, document, indent):
    nbest, added = (
        write_lines(tmp_path / "n", [json.dumps(document, indent=indent)]),
        tmp_path / "a",
    )
    cli("nbest", "add", nbest, "--model", model_path, "-o", added)
    found = NBestList.read(added)
    assert found.texts == [BAD[0], GOOD[0], BAD[1], GOOD[1]]
    assert found.keys == (None if document is UNNAMED else KEYS)
    assert found.totals.tolist() == 2 * SCORES
    assert found.column("RBMLM0")[:, 0] == pytest.approx(scorer.score_batch(found.texts), abs=1e-5)
    weights = write_lines(tmp_path / "w", ["Model0= -1", "RBMLM0= 0"])
    result = cli("nbest", "rerank", added, "--weights", weights, "--ref", nbest, "--metric", "wer")
    assert "WER: before 50.00, after 0.00" in result.err


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["[", '{"input": ["a {"]},', '{"input": "b"}', "]"], "line 3: .*must be lists"),
        (["[", '{"input": ["a"]},', '{"input": ["b'], "line 3: is not valid JSON"),
        (['[{"input": ["a"], "score": [1, 2]}]'], "line 1: there are 1 hypotheses, but 2"),
        (['[{"input": ["a"]}, 7]'], "line 1: expected an object"),
        (['{"utts": {"a": {"output": []},', '"b": {"output": [{}]}}}'], "line 2: .*rec_text"),
        (['{"utts": {"a": {"output": []}, "a": {"output": []}}}'], "the key 'a' twice"),
        (["[]"], "has no hypotheses"),
    ],
)
def test_a_bad_document_is_refused_with_its_line(tmp_path, lines, cause):
    with pytest.raises(InputError, match=cause):
        NBestList.read(write_lines(tmp_path / "n", lines))


def test_a_transcript_that_starts_with_a_bracket_is_not_json(tmp_path):
    nbest = NBestList.read(
        write_lines(tmp_path / "n", ["[noise] a\t-1"]), ListFormat(per_sentence=1)
    )
    judge = Judge(nbest, write_lines(tmp_path / "ref", ["[noise] a"]), "wer")
    assert judge.statistics.score(judge.statistics.first_choice()) == 0


def test_espnets_folder(cli, model_path, tmp_path):
    def write(job, rank, key, text, score):
        (folder := tmp_path / f"decode/logdir/output.{job}/{rank}best_recog").mkdir(parents=True)
        write_lines(folder / "text", [f"{key} {text}"])
        return write_lines(folder / "score", [f"{key} {score}"])

    write(1, 1, "u1", BAD[0], "tensor(-1.5000)")
    write(1, 10, "u1", "", "-9.25")
    write(1, 2, "u1", GOOD[0], "tensor(-2.5000e+00, device='cuda:0')")
    scores = write(2, 1, "007", GOOD[1], "tensor(-3.)")
    command = "nbest", "add", tmp_path / "decode", "--model", model_path, "-o"
    cli(*command, tmp_path / "added")
    found = NBestList.read(tmp_path / "added")
    assert (found.keys, found.texts) == (KEYS, [BAD[0], GOOD[0], "", GOOD[1]])
    assert found.totals.tolist() == [-1.5, -2.5, -9.25, -3]
    cli(*command, scores, status=1)
    for line, cause in [
        ("007 x", "score, line 1: expected"),
        ("8 -1", "line 1: .*no score for 007"),
    ]:
        write_lines(scores, [line])
        assert re.search(cause, cli(*command, tmp_path / "o", status=1).err)
    write_lines(scores, ["007 -1"])
    write(3, 1, "007", "a", -1)
    assert "one decoding run" in cli(*command, tmp_path / "o", status=1).err


@pytest.fixture
def _normalizer():
    needs(importlib.util.find_spec("whisper_normalizer"), "whisper-normalizer")


@pytest.mark.usefixtures("_normalizer")
def test_a_model_scores_plain_words():
    class Listener:
        def score_batch(self, sentences):
            self.heard = sentences
            return [0.0] * len(sentences)

    texts = ["“Two men’s well-made hats,” he said. [Music]", "(", "Don't)", "हिन्दी बोलो।"]
    nbest = NBestList.from_hypotheses([texts], form=ListFormat(normalize="speech"))
    assert with_features(nbest, {"LM0": (listener := Listener())}).texts == texts
    assert listener.heard == ["two men's well made hats he said", "", "don't", "हिन्दी बोलो"]


@pytest.mark.usefixtures("_normalizer")
@pytest.mark.parametrize(
    ("name", "heard", "said", "rate"),
    [
        (
            "speech",
            "Mr. Brown won’t see 21 colours!",
            "MISTER BROWN WILL NOT SEE TWENTY ONE COLORS",
            0,
        ),
        ("speech", "It is his matter.", "it is his manner", 25),
        ("basic", "Um zwei Uhr, schön!", "um zwei uhr schon", 25),
    ],
)
def test_error_rates_after_normalising(name, heard, said, rate):
    nbest = NBestList.from_hypotheses([[heard]], form=ListFormat(normalize=name))
    statistics = Judge(nbest, References([said]), "wer").statistics
    assert statistics.score(statistics.first_choice()) == pytest.approx(rate)


@pytest.mark.usefixtures("_normalizer")
def test_english_rules_are_refused_for_another_language():
    text = "собака бежит по зелёной траве"
    nbest = NBestList.from_hypotheses([[text]], form=ListFormat(normalize="speech"))
    with pytest.raises(InputError, match="--normalize basic"):
        Judge(nbest, References([text]), "wer")


@pytest.mark.usefixtures("_normalizer")
def test_cased_and_punctuated_output_from_add_to_rerank(cli, model_path, scorer, tmp_path):
    said = ["the man sees a dog", "a child feeds the horse", "the old woman follows a man"]
    pairs = [[f"{text.rsplit(' ', 1)[0]} rides", text] for text in said]
    written = [[f"{text.capitalize()}." for text in pair] for pair in pairs]
    nbest = write_lines(tmp_path / "n", [json.dumps([{"input": each} for each in written])])
    added, weights, speech = tmp_path / "a", tmp_path / "w", ["--normalize", "speech"]
    cli("nbest", "add", nbest, "--model", model_path, "-o", added, *speech)
    expected = scorer.score_batch([text for pair in pairs for text in pair])
    assert NBestList.read(added).column("RBMLM0")[:, 0] == pytest.approx(expected, abs=1e-5)
    judged = ["--ref", write_lines(tmp_path / "ref", said)]
    tune = ["nbest", "tune", added, *judged, "--metric", "wer", "-o", weights]
    assert "--normalize speech" in cli(*tune, "--lowercase", status=1).err
    assert "before 18.75" in cli(*tune, *speech).err
    settings = [line for line in weights.read_text().splitlines() if "settings" in line]
    write_lines(weights, ["Place0= 0", "RBMLM0= 1", *settings])
    result = cli("nbest", "rerank", added, "--weights", weights, *judged)
    assert result.lines == [pair[1] for pair in written]
    assert "WER: before 18.75, after 0.00" in result.err
