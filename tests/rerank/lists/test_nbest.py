import gzip
import re

import pytest

import rbmlm
from rbmlm_rerank import ListFormat, NBestList, add_features
from support import write_lines

ADDED = re.compile(r" RBMLM\w+= ?(-?[\d.]+)")
PLAIN = "the man sees"
DIALECTS = {
    "moses": ("0 ||| the man sees  ||| LM0= -1 TM0= 2 3 ||| -4", [], {"LM0": [-1], "TM0": [2, 3]}),
    "colons": ("0||| the man sees ||| d: 0 lm: -1 lm: -2 ||| -4", [], {"d": [0], "lm": [-1, -2]}),
    "joshua": ("0 ||| the man sees ||| -1 2e-3 ||| -4", [], {"Features0": [-1, 0.002]}),
    "cdec": ("0 ||| the man sees ||| LM=-1 Glue=2 ||| -4", [], {"LM": [-1], "Glue": [2]}),
    "sparse": (
        "0 ||| the man sees ||| LM0= -1 wt_a=b~c= 1 ||| -4",
        [],
        {"LM0": [-1], "wt_a=b~c": [1]},
    ),
    "segmentation": (
        "0 ||| the man |0-1| sees |2-2,wa=0-0 ,total=1| ||| w: -3 ||| -4",
        [],
        {"w": [-3]},
    ),
    "factors": ("0 ||| the|DT man|NN |0-1| sees|VB ||| w: -3 ||| -4", [], {"w": [-3]}),
    "second factor": (
        "0 ||| The|the men|man saw|sees ||| w: -3 ||| -4",
        ["--factor", 1],
        {"w": [-3]},
    ),
    "alignments": (
        "0 ||| the man sees ||| w= -3 ||| -4 ||| 0=0 1-2=1-2 ||| 0-0 1-1 ",
        [],
        {"w": [-3]},
    ),
    "marian": (
        "0 ||| the man sees ||| 0-0 1-1 ||| WordScores= -1 -2 ||| F0= -3 ||| -1",
        [],
        {"F0": [-3]},
    ),
    "no total": ("0 ||| the man sees ||| w= -3\r", [], {"w": [-3]}),
    "bpe": ("0 ||| the m@@ an se@@ es ||| w= -3 ||| -4", ["--undo", "bpe"], {"w": [-3]}),
    "sentencepiece": (
        "0 ||| ▁the ▁m an ▁ sees ||| w= -3 ||| -4",
        ["--undo", "sentencepiece"],
        {"w": [-3]},
    ),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_add_changes_nothing_but_the_feature(cli, model_path, scorer, tmp_path, dialect):
    line, flags, features = DIALECTS[dialect]
    source = write_lines(tmp_path / "n", [line, "", line])
    cli("nbest", "add", source, "--model", model_path, "-o", tmp_path / "added", *flags)
    added = (tmp_path / "added").read_bytes().decode()
    assert ADDED.sub("", added).encode() == source.read_bytes()
    assert ("RBMLM0= " in added) != (dialect == "cdec")
    nbest = NBestList.read(tmp_path / "added")
    found = {name: nbest.column(name)[1].tolist() for name in [*nbest.dense, *nbest.optional]}
    assert found == features | {"RBMLM0": [pytest.approx(scorer.score(PLAIN), abs=1e-6)]}


def test_several_models_unknown_counts_and_no_name_twice(cli, model_path, server, scorer, tmp_path):
    (tmp_path / "n").write_bytes(
        gzip.compress(b"0 ||| a zebra ||| w= 1 ||| 1\n3 |||  ||| w= 0 ||| 0\n")
    )
    lines = cli(
        "nbest",
        "add",
        tmp_path / "n",
        "--model",
        model_path,
        "--server",
        server.address,
        "--count-unknown",
    ).lines
    score = f"{scorer.score('a zebra'):.6f}"
    assert (
        lines[0] == f"0 ||| a zebra ||| w= 1 RBMLM0= {score} RBMLMUnknown0= 1 "
        f"RBMLM1= {score} RBMLMUnknown1= 1 ||| 1"
    )
    assert f"RBMLM0= {scorer.score(''):.6f}" in lines[1]
    again = ["nbest", "add", write_lines(tmp_path / "added", lines), "--model", model_path]
    assert "line 1: already has RBMLM0" in cli(*again, status=1).err
    assert "RBMLM2= " in cli(*again, "--name", "RBMLM2").out


def test_subwords_are_not_scored_as_unknown_words(cli, model_path, scorer, tmp_path):
    nbest = write_lines(tmp_path / "n", ["0 ||| the m@@ an se@@ es ||| w= 1 ||| 1"])
    command = ["nbest", "add", nbest, "--model", model_path]
    assert "give --undo bpe" in cli(*command, status=1).err
    assert f"{scorer.score('the m@@ an se@@ es'):.6f}" in cli(*command, "--undo", "none").out


def test_any_scorer_will_do(tmp_path):
    class Length:
        def score_batch(self, sentences):
            return [float(len(sentence)) for sentence in sentences]

    source = write_lines(tmp_path / "n", ["0 ||| abc ||| w= 1 ||| 1"])
    assert (
        b"".join(add_features(source, {"Len0": Length()}))
        == b"0 ||| abc ||| w= 1 Len0= 3.000000 ||| 1\n"
    )


def test_a_score_that_is_named_like_a_count_keeps_its_decimals(scorer, tmp_path):
    source = write_lines(tmp_path / "n", ["0 ||| a man ||| w= 1 ||| 1"])
    added = b"".join(add_features(source, {"LM0": scorer, "LMUnknown0": scorer})).decode()
    assert f"LMUnknown0= {scorer.score('a man'):.6f} " in added


def test_a_name_that_is_taken_is_found_after_blank_lines(scorer, tmp_path):
    source = write_lines(tmp_path / "n", ["", "0 ||| a ||| w=1", "", "0 ||| b ||| LM0=1"])
    with pytest.raises(rbmlm.InputError, match="line 4: already has LM0"):
        list(add_features(source, {"LM0": scorer}))


def test_fairseq_output(cli, model_path, tmp_path):
    source = write_lines(
        tmp_path / "n",
        [
            "2024-05-01 10:00:00 | INFO | fairseq_cli.generate | loading",
            "S-2\tein Mann",
            "H-2\t-0.5\ta m@@ an",
            "D-2\t-0.5\tA man",
            "P-2\t-0.1 -0.4",
            "H-2\t-0.9\t",
            "H-0\t-0.2\tthe dog",
            "D-0\t-0.2\tThe dog",
            "Generate test with beam=2: BLEU4 = 1.0",
        ],
    )
    assert NBestList.read(source, ListFormat(dialect="fairseq-detok")).texts == ["The dog", "A man"]
    cli("nbest", "add", source, "--model", model_path, "--undo", "bpe", "-o", tmp_path / "added")
    weights = write_lines(tmp_path / "w", ["Model0= 1", "RBMLM0= 0"])
    assert cli(
        "nbest", "rerank", tmp_path / "added", "--weights", weights, "--undo", "bpe"
    ).lines == ["the dog", "", "a man"]


def test_kaldi_lists_with_costs_and_keyed_references(cli, model_path, tmp_path):
    texts = [
        "spk-b-1 man the sees a dog .",
        "spk-b-2 the man sees a dog .",
        "spk-b-3",
        "spk-a-1 a horse rides a man .",
    ]
    costs = write_lines(
        tmp_path / "ac_cost", [f"{text.split()[0]} {n}.5" for n, text in enumerate(texts)]
    )
    references = write_lines(
        tmp_path / "ref", ["spk-a a horse rides a man .", "spk-b the man sees a dog ."]
    )
    cli(
        "nbest",
        "add",
        write_lines(tmp_path / "n", texts),
        "--model",
        model_path,
        "--kaldi-cost",
        costs,
        "-o",
        tmp_path / "added",
    )
    assert "Rank0= -2 Cost0= -1.5 RBMLM0=" in (tmp_path / "added").read_text()
    judged = [tmp_path / "added", "--ref", references, "--metric", "wer"]
    write_lines(tmp_path / "w", ["Rank0= 0.01", "Cost0= 0.01", "RBMLM0= 1"])
    result = cli("nbest", "rerank", *judged, "--weights", tmp_path / "w")
    assert result.lines == ["spk-b the man sees a dog .", "spk-a a horse rides a man ."]
    assert "WER: before 16.67, after 0.00, oracle 0.00" in result.err


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ("0 ||| b ||| LM0= 1 2 3 ||| 1", "the feature LM0 has 3 values, but 2"),
        ("0 ||| b ||| LM0= 1 2 X= 1 ||| 1", "the feature X has 1 values, but 0"),
        ("0 ||| b ||| LM0= 1 nan ||| 1", "'nan' is neither"),
        ("0 ||| b ||| LM0= 1 2", "total"),
        ("0 ||| b", "expected `id"),
        ("just words", "expected `id"),
        ("-1 ||| b ||| LM0= 1 2 ||| 1", "not a whole number"),
        ("99999999999 ||| b ||| LM0= 1 2 ||| 1", "beyond the limit"),
    ],
)
def test_a_bad_line_is_named(tmp_path, second, cause):
    with pytest.raises(rbmlm.InputError, match=rf"n, line 2: .*{cause}"):
        NBestList.read(write_lines(tmp_path / "n", ["0 ||| a ||| LM0= 1 2 ||| 1", second]))


def test_a_failed_add_leaves_no_output(cli, model_path, tmp_path):
    source = write_lines(tmp_path / "n", ["0 ||| a ||| w= 1 ||| 1"] * 50_000 + ["cut"])
    assert (
        "line 50001"
        in cli("nbest", "add", source, "--model", model_path, "-o", tmp_path / "out", status=1).err
    )
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(
    "name", ["colon-labels.nbest", "equals-labels.nbest.gz", "segmentation.nbest"]
)
def test_lists_that_moses_wrote(cli, data, model_path, name):
    path = data / "moses-nbest" / name
    original = gzip.decompress(path.read_bytes()) if name.endswith(".gz") else path.read_bytes()
    assert ADDED.sub("", cli("nbest", "add", path, "--model", model_path).out) == original.decode()
    assert not any("|" in text for text in NBestList.read(path).texts)
