"""Training with a source, on a toy language pair whose true alignments are known."""

import json
import math

import numpy as np
import pytest

import rbmlm
from rbmlm import InputError
from rbmlm_training import evaluate, train
from rbmlm_training.loop import fitting
from support import SMALL, SMALL_FLAGS, toy_pairs, word_log_probabilities, write_lines

SENTENCES, SOURCES, ALIGNMENTS = toy_pairs(200, seed=1)
QUICK = SMALL | {"classes": [6]}


def agreement(scorer, alignments):
    pairs = zip(map(scorer.align, SENTENCES, SOURCES), alignments, strict=True)
    return np.mean([link in own.split() for own, true in pairs for link in true.split()])


def test_it_finds_the_true_alignment_of_new_sentences(ensemble):
    scorer = rbmlm.load(ensemble / "source.rbm")
    pairs = zip(map(scorer.align, SENTENCES, SOURCES), ALIGNMENTS, strict=True)
    assert np.mean([set(own.split()) <= set(true.split()) for own, true in pairs]) > 0.95
    assert agreement(scorer, ALIGNMENTS) > 0.85  # the verb, which moves alone, may have no link


@pytest.mark.parametrize("window", ["aligned", "ahead"])
def test_it_prefers_the_right_translation_to_a_fluent_one(parallel, tmp_path, window):
    train(
        parallel.target,
        tmp_path / "m",
        source=parallel.source,
        source_window=window,
        **QUICK | {"epochs": 12},
    )
    scorer = rbmlm.load(tmp_path / "m")
    assert scorer.info.source.ahead == (window == "ahead")
    right, wrong = (
        scorer.score_batch(each, sources=SOURCES) for each in (SENTENCES, SENTENCES[::-1])
    )
    assert np.mean(np.greater(right, wrong)) > 0.9


def test_given_alignments_are_learned_and_choose_the_window(parallel, tmp_path):
    def backward(line):
        last = len(line.split()) - 1
        return " ".join(f"{last - at}-{at}" for at in range(last + 1))

    def straight(line):
        return " ".join(f"{at}-{at}" for at in range(len(line.split())))

    for links, ahead in ((backward, False), (straight, True)):
        write_lines(tmp_path / "links", map(links, parallel.target.read_text().splitlines()))
        train(
            parallel.target,
            tmp_path / "m",
            source=parallel.source,
            alignments=tmp_path / "links",
            **QUICK | {"epochs": 1},
        )
        scorer = rbmlm.load(tmp_path / "m")
        assert scorer.info.source.ahead == ahead
        assert agreement(scorer, map(links, SENTENCES)) > 0.8


def test_threads_do_not_change_the_aligner(parallel, ensemble):
    found = train(
        parallel.target, source=parallel.source, **QUICK | {"threads": 3, "epochs": 1}
    ).source.aligner
    expected = rbmlm.read_model(ensemble / "source.rbm").source.aligner
    np.testing.assert_array_equal(found.lexicon, expected.lexicon)


@pytest.mark.parametrize("given", [False, True])
def test_blank_lines_and_several_files_keep_the_pairs_together(tmp_path, monkeypatch, given):
    parts = [
        [
            ("a b", "A B", "0-0 1-1"),
            ("", "X", ""),
            ("c", "", ""),
            ("<s> </s>", "", ""),
            ("b", "B", "0-0"),
        ],
        [("", "", ""), ("c a", "C A", "0-0 1-1"), (" ", "X", "")],
        [("b c", "B C", "")],
    ]
    targets, sources, links = (
        [
            write_lines(tmp_path / f"{side}.{n}", [row[side] for row in part])
            for n, part in enumerate(parts)
        ]
        for side in range(3)
    )
    for path in (targets[0], sources[1], links[1]):
        path.write_text(path.read_text() + "\n \n")
    corpora, start = [], fitting.TrainingState.start
    monkeypatch.setattr(
        fitting.TrainingState,
        "start",
        lambda *given, **more: corpora.append(given[1]) or start(*given, **more),
    )
    model = train(
        targets[:2],
        source=sources[:2],
        alignments=links[:2] if given else None,
        valid=targets[2],
        valid_source=sources[2],
        source_window="aligned",
        **QUICK,
    )
    words = model.source.window.vocabularies[0]
    ends = corpora[0].source_windows[corpora[0].tokens == 2]
    assert [" ".join(words[at] for at in window[:2]) for window in ends] == [
        "A B",
        "<s> <s>",
        "<s> B",
        "C A",
        "B C",
    ]


def test_a_resumed_run_gives_the_same_model(parallel, ensemble, tmp_path, monkeypatch):
    def stop(*given):
        write(*given)
        raise KeyboardInterrupt

    write = fitting.write_checkpoint
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(fitting, "write_checkpoint", stop)
        train(parallel.target, tmp_path / "m", source=parallel.source, **QUICK)
    with pytest.raises(InputError, match="--source cannot change"):
        train(parallel.target, tmp_path / "m", resume=True)
    other = write_lines(tmp_path / "other", parallel.source.read_text().splitlines()[::-1])
    with pytest.raises(InputError, match="made from other text"):
        train(parallel.target, tmp_path / "m", source=other, resume=True)
    train(parallel.target, tmp_path / "m", source=parallel.source, resume=True, threads=1)
    assert (tmp_path / "m").read_bytes() == (ensemble / "source.rbm").read_bytes()


def test_perplexity_is_exact(cli, ensemble, tmp_path):
    model, sentence, source = rbmlm.read_model(ensemble / "source.rbm"), "a man sees", "A NAM SEES"
    files = [
        write_lines(tmp_path / name, [line])
        for name, line in zip("tsl", (sentence, source, "0-0 1-1 2-2"), strict=True)
    ]
    few = [word for word in model.vocabularies[0][3:] if not word.startswith("rare")]
    words, logs = sentence.split(), []
    for at, true in enumerate([*words, "</s>"]):
        links = " ".join(f"{n}-{n}" for n in range(at + 1))
        own = {
            word: word_log_probabilities(
                model, " ".join([*words[:at], word]), True, True, source, links
            )[at]
            for word in few
        }
        ended = word_log_probabilities(model, " ".join(words[:at]), True, True, source, links)[at]
        logs.append((own | {"</s>": ended})[true] - np.logaddexp.reduce([*own.values(), ended]))
    assert model.source.ahead  # so the window is the same for every candidate
    figures = json.loads(
        cli(
            "eval",
            ensemble / "source.rbm",
            files[0],
            "--source",
            files[1],
            "--alignments",
            files[2],
            "--json",
        ).out
    )
    assert figures["perplexity"] == pytest.approx(math.exp(-np.mean(logs)), rel=0.02)
    assert "cloze_accuracy" not in figures
    with pytest.raises(InputError, match="needs their source"):
        evaluate(model, files[0])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--source", "short"], "target, line 3: has no partner, since short has only 2 lines"),
        (["--source", "long"], "long, line 4: has no partner, since target has only 3 lines"),
        (["--source", "nowhere"], "nowhere: cannot read"),
        (["--source", "source", "--source", "source"], "once for each corpus"),
        (["--source", "source", "--alignments", "outside"], "outside, line 3: the link 0-1 is out"),
        (["--source", "source", "--alignments", "source"], "source, line 1: 'A' is not a link"),
        (["--source", "source", "--alignments", "few"], "target, line 3: has no partner"),
        (["--source", "source", "--alignments", "many"], "many, line 4: has no partner"),
        (["--source", "source", "--objective", "cd"], "--source needs --objective likelihood"),
        (["--source", "source", "--valid", "target"], "--valid-source go together"),
        (["--source", "source", "--tokenize"], "--source-language go together"),
        (["--source", "source", "--ray", "local"], "leave out --ray"),
        (["--alignments", "few"], "go with --source"),
    ],
)
def test_mistakes_are_named(cli, tmp_path, monkeypatch, flags, cause):
    monkeypatch.chdir(tmp_path)
    files = {"target": "a b,,c", "source": "A B,X,C", "short": "A,B", "long": "A,B,C,D"}
    files |= {"outside": "0-0,,0-1", "few": "0-0,", "many": ",,,0-0"}
    for name, lines in files.items():
        write_lines(tmp_path / name, lines.split(","))
    assert cause in cli("train", "target", "-o", "m", *flags, *SMALL_FLAGS, status=1).err
    assert not (tmp_path / "m").exists()
