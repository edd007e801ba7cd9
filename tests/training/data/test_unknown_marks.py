"""Other tools' marks for an unknown word give the model that `<unk>` gives."""

import pytest

from rbmlm.text.unknown_marks import is_unknown_mark
from rbmlm_training import induce_classes, train
from support import SMALL, toy_sentences, write_lines

SENTENCES = toy_sentences(200)
MARKS = [
    *("\u2047", "\ufffd", "<<unk>>", "[UNK]", "<OOV>", "UNK", "_UNK", "@@UNKNOWN@@"),
    *("&lt;unk&gt;", "\u2581<unk>"),
]


def with_mark(mark, sentences=SENTENCES):
    return [text.replace("dog", mark) for text in sentences]


def assert_is_unknown(mark, sentences=SENTENCES, **settings):
    marked, plain = (
        train(sentences=with_mark(each, sentences), **SMALL, **settings) for each in (mark, "<unk>")
    )
    assert marked.vocabularies == plain.vocabularies
    (probe,) = with_mark(mark, [text for text in sentences if "dog" in text][:1])
    assert marked.score(probe) == plain.score(probe.replace(mark, "<unk>"))


@pytest.mark.parametrize("mark", MARKS)
@pytest.mark.parametrize("settings", [{}, {"lowercase": True, "unicode_form": "NFKC"}], ids=str)
def test_a_mark_is_the_unknown_word(mark, settings):
    assert_is_unknown(mark, **settings)


@pytest.mark.parametrize("settings", [{"objective": "likelihood"}, {"tokenize": "en"}], ids=str)
@pytest.mark.parametrize("mark", ["\u2047", "UNK"])
def test_other_kinds_of_model(mark, settings):
    assert_is_unknown(mark, **settings)


@pytest.mark.parametrize("mark", ["\u2047", "UNK", "<<unk>>", "@@UNKNOWN@@", "&lt;unk&gt;"])
@pytest.mark.parametrize(
    "settings",
    [{"units": "char"}, {"units": "sentencepiece"}, {"tokenize": "en", "lowercase": True}],
    ids=str,
)
def test_a_mark_is_not_cut_up(mark, settings):
    assert_is_unknown(mark, **settings)


def test_a_field_of_factored_text():
    factored = [" ".join(f"{word}|{len(word)}" for word in text.split()) for text in SENTENCES]
    assert_is_unknown("\u2047", factored, factors=(0, 1))


@pytest.mark.parametrize(
    "word",
    [
        *("unknown", "Unknown.", '"unknown"', "(unknown)", "UNKNOWN", "-unknown", "trunk"),
        *(
            "unkind",
            "Unk",
            "unk",
            "OOV",
            "unk@@",
            "\u2581unknown",
            "unknown@@",
            "??",
            "?",
            "<noise>",
        ),
    ],
)
def test_words_are_not_marks(word):
    assert not is_unknown_mark(word)


@pytest.mark.parametrize("cut", ["TR@@ UNK", "\u2581tr unk", "TR ##UNK", "\u2581TR UNK"])
def test_a_subword_is_not_a_mark(cut):
    words = train(sentences=with_mark(f"{cut} \u2047"), **SMALL).vocabularies[0]
    assert cut.split()[1] in words
    assert "\u2047" not in words


def test_word_lists_and_classes_leave_marks_out(tmp_path):
    corpus = write_lines(tmp_path / "corpus", with_mark("\u2047"))
    lines = [f"{word} 1" for word in ["man", *MARKS[:-1], "sees"]]
    listed = write_lines(tmp_path / "words", lines)
    model = train(corpus, vocab=listed, class_files=[listed], **SMALL)
    assert sorted(model.vocabularies[0][3:]) == ["man", "sees"]
    assert "\u2047" not in induce_classes(corpus, 3)


@pytest.mark.parametrize("settings", [{}, {"tokenize": "en"}, {"units": "char"}], ids=str)
def test_a_name_is_not_a_mark(settings):
    model = train(sentences=with_mark("DJ Unk"), **SMALL, **settings)
    assert "".join(model.scorer.words_of("DJ Unk")).replace("\u2581", "") == "DJUnk"
    assert "Unk" in model.scorer
