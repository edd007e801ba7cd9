import bz2
import gzip
import importlib
import lzma
import sys
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rbmlm
from rbmlm.limits import MAX_LINE_BYTES
from rbmlm.text.lines import split_words
from rbmlm.text.reader import read_blocks, read_lines
from support import random_model, run, saved, toy_sentences, write_lines

zstd = importlib.import_module(
    "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
)
CLEAN = "a man sees the café .\n\nthe dog rides a horse .\n"
ARCHIVES = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd.compress}
VARIANTS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "no last newline": lambda text: text[:-1].encode(),
    "blanks": lambda text: text.replace(" ", " \t ").replace("\n", " \n  ").rstrip(" ").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
    "wrapped": lambda text: "".join(
        f" <s> {line} </s> \n" for line in text.split("\n")[:-1]
    ).encode(),
    "two gzip members": lambda text: (
        gzip.compress(text.encode()[:9]) + gzip.compress(text.encode()[9:])
    ),
    **{name: lambda text, pack=pack: pack(text.encode()) for name, pack in ARCHIVES.items()},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_score_and_train_like_the_clean_file(cli, model_path, tmp_path, variant):
    results = []
    for content in (CLEAN.encode(), VARIANTS[variant](CLEAN)):
        (tmp_path / "text").write_bytes(content)
        cli(
            "train",
            tmp_path / "text",
            "-o",
            tmp_path / "m",
            "--threads",
            1,
            "--order",
            3,
            "--hidden",
            4,
        )
        results.append(
            (cli("score", model_path, tmp_path / "text").lines, (tmp_path / "m").read_bytes())
        )
    assert results[0] == results[1]
    assert len(results[0][0]) == 3


@pytest.mark.parametrize("variant", VARIANTS)
def test_reading_does_not_depend_on_where_chunks_end(tmp_path, variant):
    (tmp_path / "text").write_bytes(VARIANTS[variant](CLEAN))
    assert (
        len({b"".join(read_blocks(tmp_path / "text", block_bytes=size)) for size in (1, 3, 1000)})
        == 1
    )


@pytest.mark.parametrize("variant", ["zst", "utf-16"])
def test_standard_input(scorer, model_path, variant):
    result = run("score", model_path, input=VARIANTS[variant](CLEAN))
    assert result.stdout.decode().split() == [
        f"{score:.6f}" for score in scorer.score_batch(CLEAN.split("\n")[:-1])
    ]


def test_only_a_line_feed_ends_a_line(cli, model_path, scorer, tmp_path):
    lines = [f"a man{mark}sees" for mark in "\r\u2028\x85\f\xa0\v"]
    scores = cli("score", model_path, write_lines(tmp_path / "text", lines)).lines
    assert scores == [f"{scorer.score(text):.6f}" for text in ["a man sees"] + ["a <unk>"] * 5]


def test_markers_inside_a_line_are_unknown(scorer):
    assert scorer.score("a </s> <s> man") == scorer.score("a <unk> <unk> man")
    assert scorer.score("<s> <s> a </s> </s>") == scorer.score("<unk> a <unk>")


@given(
    st.lists(
        st.sampled_from(
            ["<s>", "</s>", "a", "man", " ", " ", "\t", "\r", "\f", "<", "seventeen-letters"]
        )
    )
)
def test_python_and_the_kernel_split_alike(scorer, pieces):
    line = "".join(pieces)
    index = {word: number for number, word in enumerate(scorer.vocabulary()) if number > 2}
    assert scorer.engine.encode_lines(line.encode()).ids.tolist() == [
        index.get(word, 0) for word in split_words(line)
    ]


@pytest.mark.quick
def test_a_model_applies_its_own_settings(tmp_path):
    model = random_model(words=["école", "#", "#.#", ",", "it", "'s"])
    model.text = rbmlm.TextSettings(lowercase=True, fold_digits=True, tokenize="en")
    scorer = rbmlm.load(saved(model, tmp_path / "m"))
    raw = "<s> It's ÉCOLE, 3.14 <unk> 2026 </s>"
    assert scorer.words_of(raw) == ["it", "'s", "école", ",", "#.#", "<unk>", "#"]
    assert scorer.score_lines(raw.encode()).unknown_counts.tolist() == [1]


def test_bytes_that_are_not_utf8(cli, model_path, tmp_path):
    (tmp_path / "text").write_bytes(("a man\n" * 100_000 + "the café\n").encode("latin-1"))
    error = cli("score", model_path, tmp_path / "text", status=1).err
    assert f"{tmp_path / 'text'}, line 100001" in error
    assert "--encoding" in error
    assert list(read_lines(tmp_path / "text", "latin-1"))[-1] == "the café"
    assert (
        "no such text encoding"
        in cli("score", model_path, tmp_path / "text", "--encoding", "hex", status=1).err
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        *((pack(CLEAN.encode() * 50)[:-9], "truncated") for pack in ARCHIVES.values()),
        (b"\x1f\x8b" + bytes(30), "damaged"),
        (b"", "empty"),
        (b" \n\n", "empty"),
        (b"\x7fELF\2\1\1\0\0", "binary"),
        (None, "folder"),
    ],
    ids=range(9),
)
def test_a_bad_corpus_leaves_nothing_behind(cli, tmp_path, content, cause):
    corpus = tmp_path / "corpus"
    corpus.mkdir() if content is None else corpus.write_bytes(content)
    error = cli("train", corpus, "-o", tmp_path / "m", status=1).err
    assert f"{corpus}" in error
    assert cause in error.replace(str(corpus), "")
    assert list(tmp_path.iterdir()) == [corpus]


def test_a_line_over_the_limit(cli, model_path, scorer, tmp_path):
    long = "a " * (MAX_LINE_BYTES // 2) + "a"
    assert (
        "line 2: longer than the limit of 16 MiB"
        in cli("score", model_path, write_lines(tmp_path / "t", ["a", long]), status=1).err
    )
    with pytest.raises(rbmlm.LimitError, match="sentence 2"):
        scorer.score_batch(["a", long])


def test_cr_line_ends_in_a_file_larger_than_a_line_may_be(tmp_path):
    (tmp_path / "text").write_bytes(b"a man .\r" * (MAX_LINE_BYTES // 7))
    assert (
        sum(block.count(b"\n") for block in read_blocks(tmp_path / "text")) == MAX_LINE_BYTES // 7
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text.upper().replace(" .", "."), "untokenised"),
        (lambda text: text.replace(" .", "."), "untokenised"),
        (lambda text: text.replace("o", "o@@ "), "subwords"),
        (lambda text: " ".join(f"{word}|X" for word in text.split()), "factored"),
        (lambda text: "ein Mann reitet ein Pferd", "another language"),
    ],
)
@pytest.mark.parametrize("count", [2, 20_000])
def test_text_unlike_the_models_gets_one_warning(cli, model_path, tmp_path, change, cause, count):
    result = cli(
        "score", model_path, write_lines(tmp_path / "t", map(change, toy_sentences(count)))
    )
    assert len(result.lines) == count
    assert result.err.count("% of the words are unknown") == 1
    assert cause in result.err


def test_capitals_that_a_model_of_both_cases_lacks_get_a_warning(cli, tmp_path):
    model = saved(random_model(words=["The", "the", "cat"]), tmp_path / "m")
    assert "--lowercase" in cli("score", model, write_lines(tmp_path / "t", ["THE CAT"])).err


def test_moses_escapes_are_noticed_however_rare(cli, tmp_path):
    model = saved(random_model(words=["a", "'s"]), tmp_path / "m")
    assert "&apos;" in cli("score", model, write_lines(tmp_path / "t", ["a " * 90 + "&apos;s"])).err


def test_matching_text_gets_no_warning(cli, model_path, tmp_path):
    assert (
        cli("score", model_path, write_lines(tmp_path / "t", toy_sentences(500, seed=3))).err == ""
    )
