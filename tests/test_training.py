import json
import math
import re
import signal
from collections import Counter

import numpy as np
import pytest

import rbmlm
from rbmlm_training import evaluate, train
from support import (
    ADJECTIVES,
    NOUNS,
    VERBS,
    run,
    share_above_scrambled,
    started,
    toy_sentences,
    wait_until,
    write_lines,
)

SMALL = {"order": 3, "hidden": 16, "epochs": 2, "threads": 1}
SMALL_FLAGS = ["--order", 3, "--hidden", 16, "--epochs", 2, "--threads", 1]


@pytest.mark.parametrize("objective", ["sentence", "cd", "pcd"])
@pytest.mark.parametrize(
    "kind",
    [
        {"classes": [0]},
        {"classes": [4, 6]},
        {"classes": [6], "class_only": True},
        {"classes": [0], "embedding_size": 8},
        {"classes": [6], "embedding_size": 8, "threads": 2},
    ],
    ids=str,
)
def test_every_kind_learns_with_every_objective(corpus, tmp_path, objective, kind):
    train(corpus, tmp_path / "m", objective=objective, **(SMALL | kind))
    assert share_above_scrambled(rbmlm.load(tmp_path / "m"), toy_sentences(200, seed=9)) > 0.95
    assert [file.name for file in tmp_path.iterdir()] == ["m"]


@pytest.mark.parametrize("objective", ["sentence", "pcd"])
def test_a_seed_and_one_thread_give_the_same_file(corpus, tmp_path, objective):
    files = []
    for seed in (1, 1, 2):
        result = run(
            "train",
            "-o",
            tmp_path / "m",
            *SMALL_FLAGS,
            "--objective",
            objective,
            "--seed",
            seed,
            input=corpus.read_bytes(),
        )
        assert result.returncode == 0, result.stderr
        files.append((tmp_path / "m").read_bytes())
    assert files[0] == files[1] != files[2]


@pytest.mark.parametrize("order", [2, 5])
def test_the_score_is_centred(tmp_path, order):
    sentences = toy_sentences(500) + ["a", "the man"] * 50
    train(write_lines(tmp_path / "c", sentences), tmp_path / "m", **(SMALL | {"order": order}))
    scorer, edge = rbmlm.load(tmp_path / "m"), order - 1
    scores = [[ngram.score for ngram in scorer.full_scores(text)] for text in sentences]
    assert np.mean([score for each in scores for score in each[edge:-edge]]) == pytest.approx(
        0, abs=1e-4
    )
    np.testing.assert_allclose(
        np.mean([each[:edge] + each[-edge:] for each in scores], axis=0), 0, atol=1e-4
    )


def test_unk_pays_the_entropy_of_the_words_it_stands_for(corpus, model_path):
    singletons = sum(count == 1 for count in Counter(corpus.read_text().split()).values())
    offsets = rbmlm.read_model(model_path).offsets[0].sum(axis=1)
    assert offsets[3] - offsets[0] == pytest.approx(math.log(singletons), abs=1e-6)


@pytest.mark.parametrize("objective", ["sentence", "cd"])
@pytest.mark.parametrize(
    "lines",
    [
        ["the cat sat", "a dog ran home", "birds fly"],
        [" ".join(text.replace(" ", "_")) for text in toy_sentences(300)],
        [text.replace("man", "<unk>").replace("dog", "<unk>") for text in toy_sentences(1000)],
    ],
    ids=["three lines", "letters", "with unk"],
)
def test_unknown_words_score_as_rare_ones(tmp_path, lines, objective):
    train(write_lines(tmp_path / "c", lines), tmp_path / "m", objective=objective, threads=1)
    scorer = rbmlm.load(tmp_path / "m")
    losses = [
        scorer.score(text) - scorer.score(" ".join([*words[:at], "qzx", *words[at + 1 :]]))
        for text in lines[:30]
        for words in [text.split()]
        for at, word in enumerate(words)
        if word in scorer
    ]
    assert np.mean(np.greater(losses, 0)) > 0.97


def test_choosing_the_vocabulary(tmp_path):
    corpus = write_lines(tmp_path / "c", ["a a a a b b b c c d"] + ["a b"] * 5)
    listed = write_lines(tmp_path / "v", ["d\t1", "", "b 8", "absent"])

    def words(**choice):
        return train(corpus, **SMALL, **choice).vocabularies[0][3:]

    assert words() == ["a", "b", "c"]
    assert words(min_count=1) == ["a", "b", "c", "d"]
    assert words(vocab_size=2) == ["a", "b"]
    assert words(vocab=listed) == ["b", "d", "absent"]


def test_the_classes_command_finds_the_parts_of_speech(cli, corpus, tmp_path):
    cli("classes", corpus, "-o", tmp_path / "classes", "--classes", 9, "--min-count", 2)
    classes = dict(line.split("\t") for line in (tmp_path / "classes").read_text().splitlines())
    groups = [
        {classes[word] for word in group} for group in (NOUNS, VERBS, ADJECTIVES, ["a", "the"])
    ]
    assert sum(map(len, groups)) == len(set().union(*groups))


@pytest.mark.parametrize(
    "form",
    ["{word}\t{number}", "{word} {number}", "0{number:b}\t{word}\t12"],
    ids=["mkcls", "word2vec", "brown"],
)
def test_a_word_that_only_a_class_file_knows(corpus, tmp_path, form):
    groups = [[*NOUNS, "zebra"], [*VERBS, "chases"], ADJECTIVES]
    lines = [
        form.format(word=word, number=number)
        for number, group in enumerate(groups)
        for word in group
    ]
    model = train(
        corpus, tmp_path / "m", class_files=[write_lines(tmp_path / "classes", lines)], **SMALL
    )
    (words, classes), zebra = model.sub_blocks, model.vocabularies[0].index("zebra")
    noun = classes.units[model.vocabularies[0].index("man")]
    np.testing.assert_allclose(
        model.folded_weights()[zebra], words.weights[0] + classes.weights[noun], atol=1e-6
    )
    scorer = rbmlm.load(tmp_path / "m")
    assert scorer.score("a zebra chases a man .") > scorer.score("a chases zebra a man .")


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["man 1", "dog"], "line 2: expected"),
        (["man 1", "", "man 2"], "line 3: 'man' is already"),
        ([], "empty"),
        (["1 man"], "no word of the corpus"),
    ],
)
def test_bad_class_files(cli, corpus, tmp_path, lines, cause):
    assert (
        cause
        in cli(
            "train",
            corpus,
            "-o",
            tmp_path / "m",
            "--class-file",
            write_lines(tmp_path / "k", lines),
            status=1,
        ).err
    )


def test_factored_text(cli, tmp_path):
    tags = (
        dict.fromkeys(VERBS, "VB")
        | dict.fromkeys(ADJECTIVES, "JJ")
        | {"a": "DT", "the": "DT", ".": "."}
    )
    lines = [
        " ".join(f"{word}|x|{tags.get(word, 'NN')}" for word in text.split())
        for text in toy_sentences(2000)
    ]
    corpus = write_lines(tmp_path / "c", lines)
    cli("train", corpus, "-o", tmp_path / "m", *SMALL_FLAGS, "--factors", "0,2")
    scorer = rbmlm.load(tmp_path / "m")
    assert set(scorer.vocabulary(1)[3:]) == {"VB", "JJ", "DT", "NN", "."}
    assert scorer.score("a|x|DT zebra|x|NN sees|x|VB") > scorer.score("a|x|DT zebra|x|VB sees|x|VB")
    assert "man|x|NN" in train(corpus, **SMALL).vocabularies[0]
    assert (
        "no token has that field"
        in cli("train", corpus, "-o", tmp_path / "m", "--factors", "0,3", status=1).err
    )


def test_raw_text_is_tokenised_on_all_cores_and_remembered(tmp_path):
    corpus = write_lines(tmp_path / "c", ["The man's dog, Rex, barks."] * 3)
    assert (
        run(
            "train", corpus, "-o", tmp_path / "m", "--lowercase", "--tokenize", "--threads", 2
        ).returncode
        == 0
    )
    scorer = rbmlm.load(tmp_path / "m")
    assert set(scorer.vocabulary()[3:]) == {"the", "man", "'s", "dog", ",", "rex", "barks", "."}
    assert scorer.score("REX barks.") == scorer.score("rex barks .")


def test_counts_do_not_depend_on_blocks_or_threads(corpus, monkeypatch):
    from rbmlm_training import encoding

    monkeypatch.setattr(encoding, "_BLOCK_BYTES", 1000)
    reading = encoding.Reading(rbmlm.TextSettings(), "utf-8", threads=3, work_dir=None)
    text = encoding.number_text([corpus, corpus], None, reading)
    words = corpus.read_text().split() * 2
    assert dict(zip(text.spellings, text.counts, strict=True)) == Counter(words)
    assert [text.spellings[number - 3] for number in text.tokens if number != 2] == words


def test_early_stopping_keeps_the_best_epoch(cli, tmp_path):
    corpus = write_lines(tmp_path / "c", toy_sentences(300))
    valid = write_lines(
        tmp_path / "v", [" ".join(text.split()[::-1]) for text in toy_sentences(50)]
    )
    flags = ["--order", 3, "--hidden", 16, "--threads", 1, "--valid", valid]
    cli(
        "train",
        corpus,
        "-o",
        tmp_path / "m",
        *flags,
        "--epochs",
        30,
        "--log",
        tmp_path / "log",
        "--plot",
        tmp_path / "p.png",
    )
    losses = [
        json.loads(line)["valid_loss"] for line in (tmp_path / "log").read_text().splitlines()
    ]
    best = np.argmin(losses) + 1
    assert len(losses) == best + 2 < 30
    cli("train", corpus, "-o", tmp_path / "best", *flags, "--epochs", best)
    assert rbmlm.load(tmp_path / "m").score("a man") == rbmlm.load(tmp_path / "best").score("a man")
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("stop", "objective"),
    [(signal.SIGINT, "sentence"), (signal.SIGKILL, "sentence"), (signal.SIGTERM, "pcd")],
)
def test_a_stopped_run_resumes_to_the_very_same_model(cli, tmp_path, stop, objective):
    corpus = write_lines(tmp_path / "c", toy_sentences(12_000))
    flags = [
        "--order",
        3,
        "--hidden",
        32,
        "--epochs",
        5,
        "--patience",
        0,
        "--threads",
        1,
        "--objective",
        objective,
    ]
    cli("train", corpus, "-o", tmp_path / "whole", *flags)
    with started("train", corpus, "-o", tmp_path / "m", *flags) as process:
        wait_until((tmp_path / "m.checkpoint").exists)
        process.send_signal(stop)
        assert process.wait() != 0
        assert b"Traceback" not in process.stderr.read()
    assert not (tmp_path / "m").exists()
    resume = ["-o", tmp_path / "m", "--resume", "--threads", 1]
    assert "--hidden cannot change" in cli("train", corpus, *resume, "--hidden", 8, status=1).err
    assert "other text" in cli("train", corpus, corpus, *resume, status=1).err
    assert "is an rbmlm checkpoint" in cli("info", tmp_path / "m.checkpoint", status=1).err
    assert "epoch 1:" not in cli("train", corpus, *resume).err
    assert (tmp_path / "m").read_bytes() == (tmp_path / "whole").read_bytes()
    assert "no checkpoint" in cli("train", corpus, *resume, status=1).err


@pytest.mark.parametrize(
    "flags", [["--optimizer", "sgd"], ["--objective", "cd"], ["--embedding-size", 4]], ids=str
)
def test_a_diverged_run_gives_advice_and_no_model(cli, corpus, tmp_path, flags):
    error = cli(
        "train",
        corpus,
        "-o",
        tmp_path / "m",
        *SMALL_FLAGS,
        "--learning-rate",
        1e6,
        *flags,
        status=1,
    ).err
    assert "diverged" in error
    assert "--learning-rate" in error
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize("kind", [{"classes": [6]}, {"classes": [0], "embedding_size": 8}], ids=str)
def test_adaptation_adds_new_words_and_keeps_old_knowledge(corpus, tmp_path, kind):
    def elsewhere(count, seed):
        return [
            text.replace("dog", "robot").replace("feeds", "builds")
            for text in toy_sentences(count, seed)
        ]

    base = train(corpus, tmp_path / "base", **SMALL, **kind)
    adapted = train(
        write_lines(tmp_path / "new", elsewhere(300, 1)),
        tmp_path / "m",
        init=tmp_path / "base",
        threads=1,
    )
    old = len(base.vocabularies[0])
    assert adapted.vocabularies[0][:old] == base.vocabularies[0]
    assert set(adapted.vocabularies[0][old:]) == {"robot", "builds"}
    before, after = rbmlm.load(tmp_path / "base"), rbmlm.load(tmp_path / "m")
    assert after.score("a robot builds a man .") > before.score("a robot builds a man .") + 3
    assert (
        share_above_scrambled(after, [text for text in toy_sentences(300, 2) if "dog" in text])
        > 0.95
    )
    with pytest.raises(rbmlm.InputError, match="--order cannot change"):
        train(corpus, init=tmp_path / "base", order=4)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--order", 9], "from 2 to 8"),
        (["--hidden", 1025], "from 1 to 1024"),
        (["--edit-weight", "nan"], "from 0 to"),
        (["--class-only", "--classes", 0], "needs --classes"),
        (["--min-count", 10**6], "no word"),
    ],
)
def test_impossible_options(cli, corpus, tmp_path, flags, cause):
    assert cause in cli("train", corpus, "-o", tmp_path / "m", *flags, status=1).err


def test_the_output_is_checked_first(cli, corpus, tmp_path):
    assert "does not exist" in cli("train", corpus, "-o", tmp_path / "no" / "m", status=1).err
    assert "also an input" in cli("train", corpus, "-o", corpus, status=1).err


def test_the_progress_bar_has_rate_and_time_left(corpus, capsys):
    train(corpus, progress=True, **SMALL)
    assert re.search(r"epoch 2/2: +\d+%.*<.*words/s", capsys.readouterr().err)


def test_ptb_reaches_its_pseudo_perplexity(data, tmp_path):
    model = train(data / "ptb/train.txt.gz", edit_weight=0, hidden=64)  # half the default's time
    assert evaluate(model, data / "ptb/valid.txt.gz").pseudo_perplexity < 72
