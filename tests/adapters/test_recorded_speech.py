"""The two examples, with the real whisper-tiny on recorded speech. They download the network."""

import importlib
import importlib.util
import sys

import pytest

from rbmlm_rerank import Judge, NBestList, References
from rbmlm_training import train
from support import ROOT, needs


@pytest.fixture
def example(monkeypatch):
    modules = "torch", "transformers", "wordfreq", "soundfile"
    needs(all(map(importlib.util.find_spec, modules)), "the extra `transformers`, and soundfile")
    monkeypatch.syspath_prepend(ROOT / "examples")
    importlib.import_module("torch").set_num_threads(1)
    return importlib.import_module


@pytest.fixture
def output(example, monkeypatch, capsys):
    def run(name, *arguments):
        flags = ["--whisper", "openai/whisper-tiny", "--language", "en", "--beams", "1"]
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments), *flags])
        example(name).main()
        return capsys.readouterr().out

    return run


def test_a_terms_file_corrects_names(data, output):
    folder = data / "speech/recorded/librispeech"
    clips = [folder / f"{name}.flac" for name in ("1688-142285-0001", "2609-156975-0004")]
    plain = output("transcribe", "none", *clips)
    listed = output("transcribe", "none", *clips, "--terms", folder / "terms.txt")
    terms = (folder / "terms.txt").read_text().split()
    assert {x for x in terms if x in plain} < {x for x in terms if x in listed}
    assert len(listed) < 1.1 * len(plain)


def test_a_fitting_model_corrects_a_prompt(data, output, tmp_path):
    folder = data / "speech/recorded/prompts"
    train(folder / "text.txt", tmp_path / "m", objective="likelihood", threads=1)
    clips = [*folder.glob("auth-incorrect.*")]
    rows = output("choose_weight", tmp_path / "m", folder / "refs.tsv", *clips).splitlines()
    rates = [float(row.split("WER")[1].split(",")[0]) for row in rows[:-1]]
    assert rates[2] < rates[0]


@pytest.mark.parametrize(("corrected", "verdict"), [(0, None), (1, None), (12, 0.4)])
def test_a_weight_is_chosen_only_for_a_clear_gain(example, corrected, verdict):
    right, wrong = "press the pound key", "press the found key"
    hypotheses = [[wrong] * 3 + [right if n < corrected else wrong, "press"] for n in range(40)]
    judge = Judge(NBestList.from_hypotheses(hypotheses), References([right] * 40), "wer")
    assert example("choose_weight").report(judge) == verdict


def test_references_are_matched_by_name(example, tmp_path):
    (path := tmp_path / "refs.tsv").write_text("b\ttwo\n\nx/a.wav\tone\n")
    references_of = example("choose_weight").references_of
    assert references_of(["x/a.wav", "x/b.wav"], path) == ["one", "two"]
    with pytest.raises(SystemExit, match="no line of its own for y/b"):
        references_of(["x/b.wav", "y/b.wav"], path)
    for line in ("b two", "b\ttwo\ta remark"):
        path.write_text(f"a\tone\t\n{line}\n")
        with pytest.raises(SystemExit, match="line 2: needs two columns"):
            references_of(["a.wav"], path)
