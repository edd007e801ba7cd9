"""Models that read the source, against the formula in float64."""

import dataclasses
import pickle

import numpy as np
import pytest

import rbmlm
from rbmlm import InputError, LimitError, ModelError, Sources
from rbmlm.tables import translations
from support import (
    TRANSLATIONS,
    likelihood_model,
    saved,
    source_model,
    word_log_probabilities,
    write_lines,
)

SOURCES, SENTENCES, ALIGNMENTS = map(list, zip(*TRANSLATIONS, strict=True))


@pytest.fixture
def reader(tmp_path):
    return rbmlm.load(saved(source_model(), tmp_path / "m"))


@pytest.mark.parametrize("ahead", [False, True])
@pytest.mark.parametrize(
    "kind", [{}, {"backward": True}, {"hidden": 40, "scale": 12.0}, {"tags": ["NN"]}], ids=str
)
def test_each_word_has_the_formulas_score(tmp_path, kind, ahead):
    model = source_model(ahead=ahead, **kind)
    scorer = rbmlm.load(saved(model, tmp_path / "m"))
    lines, sources = "\n".join([*SENTENCES, ""]).encode(), Sources(SOURCES, ALIGNMENTS)
    for bos, eos in [(True, True), (False, True), (True, False)]:
        expected = [
            word_log_probabilities(model, text, bos, eos, source, links)
            for source, text, links in TRANSLATIONS
        ]
        scores = scorer.score_translations(lines, sources, bos=bos, eos=eos, details=True)
        np.testing.assert_allclose(scores.ngram_scores, np.concatenate(expected), atol=2e-4)
        np.testing.assert_allclose(scores.totals, list(map(np.sum, expected)), atol=1e-3)


def test_with_no_alignment_it_scores_by_its_own(reader):
    own = list(map(reader.align, SENTENCES, SOURCES))
    assert own[0] not in ("", ALIGNMENTS[0])
    together = reader.score_batch(SENTENCES, sources=iter(SOURCES))
    assert together == reader.score_batch(SENTENCES, sources=SOURCES, alignments=own)
    assert together[0] == pickle.loads(pickle.dumps(reader)).score(SENTENCES[0], source=SOURCES[0])
    terms = reader.full_scores(SENTENCES[0], source=SOURCES[0])
    assert sum(term.score for term in terms) == pytest.approx(together[0], abs=1e-4)
    assert ("cat" in reader, "zebra" in reader) == (True, False)


def test_a_sources_windows_are_worked_out_once(reader, monkeypatch):
    sizes, fill = [], translations.fill_contexts

    def count(contexts, exp_bias):
        sizes.append(len(contexts.windows))
        fill(contexts, exp_bias)

    monkeypatch.setattr(translations, "fill_contexts", count)
    reader.score_batch(
        ["a b", "b a"] * 50, sources=["eins zwei"] * 100, alignments=["0-0 1-1", "1-0 0-1"] * 50
    )
    assert sizes == [3]  # around each of the two words, and around the end


def test_a_large_job_keeps_its_order_and_numbers_its_errors(reader):
    times = 9000
    scores = reader.score_batch(SENTENCES * times, sources=SOURCES * times)
    np.testing.assert_allclose(scores, reader.score_batch(SENTENCES, sources=SOURCES) * times)
    with pytest.raises(InputError, match=f"sentence {5 * times}: the link 0-0 is out of range"):
        reader.score_batch(
            SENTENCES * times, sources=SOURCES * times, alignments=[""] * (5 * times - 1) + ["0-0"]
        )


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "needs their source sentences"),
        ({"alignments": ["", ""]}, "an alignment needs its source"),
        ({"sources": ["eins"]}, "2 sentences and 1 sources"),
        ({"sources": ["", ""], "alignments": [""]}, "2 sentences and 1 alignments"),
        (
            {"sources": ["eins"] * 2, "alignments": ["0-0", "1-0"]},
            "sentence 2: the link 1-0 is out",
        ),
        ({"sources": ["eins"] * 2, "alignments": ["0-2", ""]}, "sentence 1: .* and the target 2"),
        (
            {"sources": ["eins"] * 2, "alignments": ["", "0-0 0:1"]},
            "sentence 2: '0:1' is not a link",
        ),
        ({"sources": ["eins"] * 2, "alignments": ["-1-0", ""]}, "sentence 1: '-1-0' is not a link"),
    ],
)
def test_what_is_wrong_with_a_source_is_named(reader, given, cause):
    with pytest.raises(InputError, match=cause):
        reader.score_batch(["a b", "cat"], **given)


def test_a_source_has_a_limit(reader):
    with pytest.raises(LimitError, match="sentence 1: its source is over the limit of 10,000"):
        reader.score("a", source="eins " * 10_001)


def test_calls_that_have_no_source_are_refused(reader):
    for call in (
        lambda: reader.score("a"),
        lambda: reader.score_ids([3], [1]),
        lambda: reader.score_ngrams(["a b a"]),
        lambda: reader.predict("a"),
        lambda: reader.fill("a ___"),
        lambda: reader.hidden_features(["a"]),
        reader.decoder,
    ):
        with pytest.raises(InputError, match="needs their source sentences"):
            call()


def test_other_models_ignore_a_source(tmp_path):
    plain = rbmlm.load(saved(likelihood_model(), tmp_path / "m"))
    assert plain.score("a b", source="eins") == plain.score("a b")
    with pytest.raises(InputError, match="reads no source"):
        plain.align("a b", "eins")


def test_a_source_in_another_language_gets_a_warning(reader, caplog):
    reader.score("a", source="eins zwei " * 150)
    assert not caplog.text
    reader.score("a", source="one two " * 600)
    assert "of the source's words are unknown" in caplog.text


@pytest.mark.parametrize(
    "spoil",
    [
        lambda source: source.aligner.lexicon.put(0, 99),
        lambda source: source.aligner.lexicon.put(2, 0),
        lambda source: source.aligner.jumps.fill(0.5),
        lambda source: setattr(source, "window", dataclasses.replace(source_model(), source=None)),
    ],
)
def test_parts_that_do_not_fit_are_not_written(tmp_path, spoil):
    model = source_model()
    spoil(model.source)
    with pytest.raises(ModelError, match="not written"):
        saved(model, tmp_path / "m")


def test_the_command_reads_parallel_files(cli, reader, tmp_path):
    text, source, links = (
        write_lines(tmp_path / name, lines)
        for name, lines in zip("tsl", (SENTENCES, SOURCES, ALIGNMENTS), strict=True)
    )
    command = "score", reader.path, text, "--source", source
    expected = reader.score_batch(SENTENCES, sources=SOURCES, alignments=ALIGNMENTS)
    assert list(map(float, cli(*command, "--alignments", links).lines)) == pytest.approx(
        expected, abs=1e-6
    )
    assert f"{text}, line 1: has no source" in cli(*command[:3], status=1).err
    write_lines(links, [*ALIGNMENTS[:2], "2-0", "", ""])
    assert (
        f"{links}, line 3: the link 2-0 is out"
        in cli(*command, "--alignments", links, status=1).err
    )
    clean = cli(*command).lines
    write_lines(source, [*SOURCES, "", " "])
    assert cli(*command).lines == clean
    write_lines(source, SOURCES[:4])
    assert cli(*command).lines[:4] == clean[:4]  # the text's last line is blank
    write_lines(source, SOURCES[:3])
    assert (
        f"{text}, line 4: has no partner, since {source} has only 3" in cli(*command, status=1).err
    )
    write_lines(source, SOURCES * 2)
    assert f"{source}, line 6: has no partner" in cli(*command, status=1).err
