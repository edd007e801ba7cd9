from collections import Counter

import numpy as np
import pytest

import rbmlm
from rbmlm_training import train
from support import (
    ADJECTIVES,
    NOUNS,
    SMALL,
    SMALL_FLAGS,
    VERBS,
    run,
    toy_sentences,
    write_lines,
)


def test_choosing_the_vocabulary(tmp_path):
    corpus = write_lines(tmp_path / "c", ["a a a a b b b c c d"] + ["a b"] * 5)
    listed = write_lines(tmp_path / "v", ["d\t1", "", "b 8", "absent"])

    def words(**choice):
        return train(corpus, **SMALL, **choice).vocabularies[0][3:]

    assert words() == ["a", "b", "c"]
    assert words(min_count=1) == ["a", "b", "c", "d"]
    assert words(vocab_size=2) == ["a", "b"]
    assert words(vocab=listed) == ["b", "d", "absent"]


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
    flags = [*SMALL_FLAGS, "--lowercase", "--tokenize", "--threads", 2]
    assert run("train", corpus, "-o", tmp_path / "m", *flags).returncode == 0
    scorer = rbmlm.load(tmp_path / "m")
    assert set(scorer.vocabulary()[3:]) == {"the", "man", "'s", "dog", ",", "rex", "barks", "."}
    assert scorer.score("REX barks.") == scorer.score("rex barks .")


def test_counts_do_not_depend_on_blocks_or_threads(corpus, monkeypatch):
    from rbmlm_training.data import numbering

    monkeypatch.setattr(numbering, "_BLOCK_BYTES", 1000)
    reading = numbering.Reading(rbmlm.TextSettings(), "utf-8", threads=3, work_dir=None)
    text = numbering.number_text([corpus, corpus], None, reading)
    words = corpus.read_text().split() * 2
    assert dict(zip(text.spellings, text.counts, strict=True)) == Counter(words)
    assert [text.spellings[number - 3] for number in text.tokens if number != 2] == words
