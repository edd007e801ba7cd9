"""Corpora, word lists and class files as users have them."""

import subprocess
import sys

import pytest

import rbmlm
from rbmlm.text import reader
from rbmlm_training import evaluate, induce_classes, train, train_ensemble
from support import SMALL, SMALL_FLAGS, toy_sentences, write_lines

SENTENCES = toy_sentences(60)
TURKISH = ["İzmir ILIK .", "izmir ılık ."] * 2


@pytest.fixture
def trained(cli, tmp_path):
    """Train on some lines or bytes. The result has the model's bytes, and the messages."""

    def run(content, *flags, status=0):
        corpus, model = tmp_path / "corpus", tmp_path / "m"
        corpus.write_bytes(content) if isinstance(content, bytes) else write_lines(corpus, content)
        result = cli("train", corpus, "-o", model, *SMALL_FLAGS, *flags, status=status)
        if not status:
            result.bytes, result.model = model.read_bytes(), rbmlm.read_model(model)
            result.words = result.model.vocabularies[0][3:]
        return result

    return run


@pytest.mark.parametrize(
    "flags", [[], ["--lowercase", "--tokenize"], ["--objective", "likelihood"]]
)
def test_other_spellings_of_the_unknown_word(trained, tmp_path, flags):
    results = []
    for unknown in ("<unk>", "<UNK>", "[UNK]"):
        result = trained([text.replace("dog", unknown) for text in SENTENCES], *flags)
        score = rbmlm.load(tmp_path / "m").score(f"a {unknown} sees {unknown}")
        results.append((result.bytes, score, evaluate(result.model, tmp_path / "corpus")))
    assert results[0] == results[1] == results[2]


@pytest.mark.quick
@pytest.mark.parametrize("name", ["en-US", "en_GB.UTF-8", "EN", "English"])
def test_names_of_a_language(trained, name):
    assert trained(["It's here."], "--tokenize", "--language", name).words == [
        "It",
        "'s",
        "here",
        ".",
    ]


@pytest.mark.parametrize("name", ["xx", "jp", "englsh", "tur", "x-mine", "../en"])
def test_an_unknown_language_is_refused(trained, name):
    error = trained(SENTENCES, "--tokenize", "--language", name, status=1).err
    assert f"--language {name}: no such language" in error


def test_a_language_with_no_code(trained):
    assert trained(["Ua'u, e"], "--tokenize", "--language", "und").words == [
        "Ua",
        "'",
        "u",
        ",",
        "e",
    ]


@pytest.mark.parametrize("flags", [[], ["--tokenize"]])
def test_case_follows_the_language(cli, trained, tmp_path, flags):
    flags = ["--lowercase", "--language", "tr-TR", *flags]
    assert trained(TURKISH, *flags).words == ["izmir", "ılık", "."]
    again = ["train", tmp_path / "corpus", "--init", tmp_path / "m", "-o", tmp_path / "adapted"]
    cli(*again, *flags)
    assert rbmlm.load(tmp_path / "adapted").words_of("IRMAK") == ["ırmak"]
    assert "cannot change" in cli(*again, *flags, "--language", "de", status=1).err
    assert "ılık" in induce_classes(
        write_lines(tmp_path / "c", ["ILIK"]), 1, lowercase=True, language="az"
    )


def test_a_source_has_its_own_language(tmp_path):
    target, source = (
        write_lines(tmp_path / "t", TURKISH),
        write_lines(tmp_path / "s", ["IT IS"] * 4),
    )
    train_ensemble(target, tmp_path / "e", source=source, lowercase=True, language="tr", **SMALL)
    model = rbmlm.read_model(tmp_path / "e/source.rbm")
    assert model.vocabularies[0][3:] == ["izmir", "ılık", "."]
    assert model.source.window.vocabularies[0][3:] == ["it", "is"]
    model = train(source, source=target, lowercase=True, source_language="tr", **SMALL)
    assert model.source.window.vocabularies[0][3:] == ["izmir", "ılık", "."]


def test_unicode_is_normalised_unless_that_is_turned_off(trained):
    lines = ["e\u0301 é"]
    assert trained(lines).words == ["é"]
    assert trained(lines, "--unicode-form", "none").words == ["e\u0301", "é"]


@pytest.mark.quick
def test_tokenising_on_two_cores_from_a_script_with_no_guard(tmp_path):
    write_lines(tmp_path / "corpus", ["It's here."])
    script = [
        "from rbmlm_training import train",
        "print(*train('corpus', tokenize='en', threads=2, order=3, hidden=16).vocabularies[0][3:])",
    ]
    command = [sys.executable, write_lines(tmp_path / "script.py", script)]
    assert subprocess.check_output(command, cwd=tmp_path) == b"It 's here .\n"


def test_bad_bytes_are_skipped_on_request(trained):
    clean = [f"{text}\n".encode() for text in SENTENCES]
    broken = b"".join([*clean[:6], b"\xff\xfe" + clean[6], *clean[7:], b"\xe2\x82"])
    assert "--skip-bad-bytes" in trained(broken, status=1).err
    result = trained(broken, "--skip-bad-bytes")
    assert "skipped 4 bytes that are not valid UTF-8, the first in line 7" in result.err
    assert result.bytes == trained(SENTENCES).bytes


@pytest.mark.parametrize("end", ["", "\n", "\r\na last line\n"])
def test_a_corpus_on_one_line(trained, tmp_path, monkeypatch, end):
    monkeypatch.setattr(reader, "MAX_LINE_BYTES", 20_000)
    text = " ".join(toy_sentences(2000)) + end
    result = trained(text.encode())
    assert "line 1: longer than the limit" in result.err
    assert result.model.training["corpus"]["words"] == len(text.split())
    (read,) = {
        b"".join(reader.open_text(tmp_path / "corpus", "utf-8", size, cut_long_lines=True).blocks)
        for size in (999, 30_000, 1 << 20)
    }
    assert read.decode().split() == text.split()
    assert max(map(len, read.split(b"\n"))) < 4200


@pytest.mark.parametrize(
    "lines",
    [
        ["man dog 7 ."],
        ["<unk> [UNK] man", "dog\t7  ."],
        ["man dog", "7 ."],
        ["word\tcount", "man\t9", "dog\t3", "7\t2", ".\t1"],
        ["   9 man", "   3 dog", "   2 7", "   1 ."],
        ["man\t-3.5", "dog\t-1e-05", "7\t0", ".\t-2E+00"],
    ],
)
def test_forms_of_a_word_list(trained, tmp_path, lines):
    listed = trained(SENTENCES, "--vocab", write_lines(tmp_path / "v", lines)).words
    assert sorted(listed) == [".", "7", "dog", "man"]


def test_a_word_list_with_counts_on_most_lines(trained, tmp_path):
    listed = write_lines(tmp_path / "v", ["man 3", "dog 2", "hot dog 1"])
    assert f"{listed}, line 3: expected" in trained(SENTENCES, "--vocab", listed, status=1).err


@pytest.mark.parametrize(
    ("header", "form"),
    [
        (["word\tclass"], "{}\t{}"),
        (["Classes of the news corpus", "4"], "{} {}"),
        (["# made by mkcls -c2", "", "token cluster"], "{} {}"),
        (["4 2"], "{} {}"),
        (["word tag"], "{} T{}"),
        (["bits\tword\tcount"], "0{1}\t{0}\t5"),
    ],
)
def test_a_class_file_with_a_header(trained, tmp_path, header, form):
    lines = [form.format(word, at % 2) for at, word in enumerate(["man", "sees", "word", "the"])]
    clean, headed = (
        trained(SENTENCES, "--class-file", write_lines(tmp_path / "k", each)).bytes
        for each in (lines, header + lines)
    )
    assert clean == headed


@pytest.mark.parametrize("place", [0, 2, 4])
@pytest.mark.parametrize(
    ("form", "mistyped"),
    [
        *(("{}\t{}", each) for each in ["dog 1x", "dog l", "dog", "dog1", "dog,1", "1 dog"]),
        *(("{}\t{}", each) for each in ["d og 1", "dog 1 0", "dog 1 cat 0", "# 1x", "Wort Klasse"]),
        *(("{} T{}", each) for each in ["dog", "dog T 1", "dog T1 cat T0"]),
        *(("0{1}\t{0}\t5", each) for each in ["01 dog", "0x dog 5", "01 dog 5x", "01 d og 5"]),
    ],
)
def test_a_mistyped_class_is_an_error_on_any_line(trained, tmp_path, form, mistyped, place):
    lines = [form.format(word, at % 2) for at, word in enumerate(["man", "sees", "a", "the"])]
    lines.insert(place, mistyped)
    classes = write_lines(tmp_path / "k", lines)
    error = trained(SENTENCES, "--class-file", classes, status=1).err
    assert f"{classes}, line {place + 1}: " in error


def test_a_first_entry_that_looks_like_a_header_is_kept(trained, tmp_path):
    classes = write_lines(tmp_path / "k", ["3 1", "man 1", "dog 2", "a 2"])
    assert "3" in trained(SENTENCES, "--class-file", classes).words
    listed = write_lines(tmp_path / "v", ["word count", "man dog"])
    assert sorted(trained(SENTENCES, "--vocab", listed).words) == ["count", "dog", "man", "word"]


@pytest.mark.parametrize(
    ("spellings", "like"),
    [("May May may MAY", "June"), ("May may may", "can"), ("MAY", "NATO"), ("", "can")],
)
def test_folded_spellings_take_the_commonest_ones_class(trained, tmp_path, spellings, like):
    classes = write_lines(tmp_path / "k", ["MAY 1", "NATO 1", "May 2", "June 2", "may 3", "can 3"])
    lines = [f"<S> {spellings} June can NATO </S>"] * 2
    model = trained(lines, "--class-file", classes, "--lowercase").model
    class_of = dict(zip(model.vocabularies[0], model.sub_blocks[1].units, strict=True))
    assert class_of["may"] == class_of[like.lower()]
    counts = dict(zip(model.vocabularies[0], model.counts[0], strict=True))
    assert (counts["may"], counts["<unk>"]) == (2 * len(spellings.split()), 0)


@pytest.mark.parametrize(("phrases", "status"), [([], 1), (["New York"], 0)])
def test_a_list_of_terms_is_pointed_to_the_logits_processor(trained, phrases, status):
    assert "terms=" in trained([f"Name{n}" for n in range(200)] + phrases, status=status).err
