"""The Moses feature, compiled against stand-in headers, so that it is checked without Moses."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import rbmlm
from support import (
    ROOT,
    TRANSLATIONS,
    likelihood_model,
    random_model,
    saved,
    source_model,
    word_log_probabilities,
)

SENTENCES = ["a|NN", "a|NN cat|b\tzebra|NN\tb|b a|b a|NN cat|NN b|b\ta|b", "b|b\t\tcat|x"]


@pytest.fixture(scope="module")
def drive(cpp_query, tmp_path_factory):
    stand_ins, client = Path(__file__).with_name("moses_stand_ins"), ROOT / "client/moses"
    program, library = tmp_path_factory.mktemp("moses") / "drive", cpp_query.parent
    subprocess.run(
        [
            *("c++", "-std=c++11", "-Wall", "-Werror", "-o", program),
            *(f"-I{folder}" for folder in (stand_ins, client / "feature", client / "include")),
            *(stand_ins / "drive.cpp", client / "feature/RBMLM.cpp"),
            *(f"-L{library}", f"-Wl,-rpath,{library}", "-lrbmlm_client"),
        ],
        check=True,
    )
    return lambda line, sentences, *mapping: subprocess.run(
        [program, line, *mapping], input="\n".join(sentences), capture_output=True, text=True
    )


@pytest.mark.parametrize("lookahead", [0, 1])
@pytest.mark.parametrize("tags", [(), ("NN", "b")])
@pytest.mark.parametrize("make", [random_model, likelihood_model])
def test_the_phrases_add_up_to_pythons_score(cli, drive, tmp_path, make, tags, lookahead):
    path = saved(make(3 if tags else 5, 20, tags=tags), tmp_path / "m")
    cli("export", path, "--rows", tmp_path / "rows")
    result = drive(f"path={tmp_path}/rows oov-feature=1 lookahead={lookahead}", SENTENCES)
    text = "\n".join(SENTENCES) if tags else re.sub(r"\|\w+", "", "\n".join(SENTENCES))
    expected = rbmlm.load(path).score_lines(text.encode())
    scores, unknown = np.loadtxt(result.stdout.splitlines()).T
    np.testing.assert_allclose(scores, expected.totals, atol=1e-3)
    assert unknown.tolist() == expected.unknown_counts.tolist() == [0, 1, 0]


@pytest.mark.parametrize("ahead", [False, True])
def test_a_model_that_reads_the_source(cli, drive, tmp_path, ahead):
    model, long = source_model(5, 20, ahead=ahead), ("eins zwei", "a b cat " * 4 + "a", "1-9 0-11")
    cli("export", saved(model, tmp_path / "m"), "--rows", tmp_path / "rows")
    cases = [*TRANSLATIONS[:4], long]
    result = drive(
        f"path={tmp_path}/rows", [f"{text}#{source}#{links}" for source, text, links in cases]
    )
    expected = [
        word_log_probabilities(model, text, True, True, source, links).sum()
        for source, text, links in cases
    ]
    np.testing.assert_allclose(np.loadtxt(result.stdout.splitlines())[:, 0], expected, atol=1e-3)
    assert result.stderr.count("needs the phrase table's word alignments") == 1


def test_loading_stops_with_the_reason(cli, drive, tmp_path):
    cli("export", saved(likelihood_model(backward=True), tmp_path / "m"), "--rows", tmp_path / "r")
    assert "RBMLM0: a backward model cannot" in drive(f"path={tmp_path}/r", []).stderr
    assert "RBMLM0: give either address" in drive("lookahead=0", []).stderr
    for key in ("path", "address=unix:/none token-file", "address=unix:/none tls-ca"):
        assert "write an absolute path" in drive(f"{key}=elsewhere", []).stderr


def test_a_factor_that_words_would_lack_is_refused(cli, drive, tmp_path):
    cli("export", saved(source_model(5, 20), tmp_path / "m"), "--rows", tmp_path / "r")
    for keys, mapping, refusal in [
        ("factor=1", [], ""),
        ("factor=1", ["T 1", "G 0"], ""),
        ("factor=2", [], "factor 2, which no table of decoding path 0"),
        ("factor=1", ["0 T 1"], "factor 1, which no table of decoding path 0"),
        ("factor=1", ["0 T 0", "1 T 1"], "factor 1, which no table of decoding path 1"),
        ("input-factor=1", [], "factor 1, which is not in [input-factors]"),
    ]:
        result = drive(f"path={tmp_path}/r {keys}", [], *mapping)
        assert (result.returncode, refusal in result.stderr) == (bool(refusal), True)
