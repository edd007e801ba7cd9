"""Normal forms, case and the tokeniser, by every route from text to a score."""

import itertools
import subprocess
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacremoses import MosesTokenizer

import rbmlm
from rbmlm import TextSettings
from rbmlm_client import Client
from rbmlm_server import Server
from support import ngram_scores, random_model, saved, write_lines

MARKS = "\u0301\u0316\u0323\u0344\u0345\u0f71\u0f72\u0f73\u0f81\u3099\uff9e\u200d\u0b3e\u2026"
RAW = {
    "en": [
        "O'Brien's well-known dog can't swim, can it?",
        "\"We'll meet at five o'clock,\" said Mr. Smith & Co. [sic]",
        "She said 'stop it' in the 1990's | twice...",
    ],
    "fr": ["L'homme n'a qu'un chapeau, aujourd'hui."],
    "it": ["Dell'acqua e un po' di pane, all'alba."],
    "de": ["Wie geht's dir, z.B. am 3. Mai?"],
}


def words(text, language, **more):
    settings = TextSettings(tokenize=language, keep_tokens=True, **more)
    assert (
        settings.normalize(f"{text}\n".encode()).decode()
        == settings.normalize_sentence(text) + "\n"
    )
    return settings.normalize_sentence(text).split()


@given(st.sampled_from(["NFC", "NFKC"]), st.text(MARKS, min_size=1), st.text(MARKS + "aǖ\u0b47か "))
def test_long_runs_of_marks_get_unicodes_own_result(form, marks, other):
    line = other + "ệ" + marks * (300 // len(marks) + 1) + other
    assert TextSettings(unicode_form=form).normalize_sentence(line) == unicodedata.normalize(
        form, line
    )


@pytest.mark.parametrize(
    ("form", "pair"),
    [
        ("NFC", "\u0301\u0316"),
        ("NFC", "\u0f73\u0f73"),
        ("NFKC", "\u0301\uff9e"),
        ("NFC", "\u0301\ufeff\u0316"),
    ],
)
def test_a_line_of_marks_holds_nothing_up(tmp_path, monkeypatch, form, pair):
    normalize, moves = unicodedata.normalize, []

    def counting(form, text):
        """Count the marks that it has to sort, each of which can pass all those before it."""
        apart = "".join(normalize(form.replace("C", "D"), each) for each in text)
        classes = map(unicodedata.combining, apart)
        moves.append(sum(left > right > 0 for left, right in itertools.pairwise(classes)))
        return normalize(form, text)

    monkeypatch.setattr(unicodedata, "normalize", counting)
    model, line = random_model(), "a" + pair * 500
    model.text = TextSettings(unicode_form=form)
    scorer = rbmlm.load(saved(model, tmp_path / "m"))
    decoder, expected = scorer.decoder(), scorer.score_batch(["unknown"])[0]
    step = decoder.step(decoder.begin(), "é" * 5000)
    with Server(tmp_path / "m", "127.0.0.1:0") as server, Client(server.address) as client:
        assert [scorer.score(line), client.score(line)] == pytest.approx([expected] * 2)
        assert decoder.step(decoder.begin(), line) == step
    assert max(moves) == 0


def test_a_line_of_marks_in_cpp(cli, cpp_query, tmp_path):
    word = "a" + "\u0301\u0f73\u0316" * 100_000
    in_order = (
        "a" + "\u0f71" * 100_000 + "\u0f72" * 100_000 + "\u0316" * 100_000 + "\u0301" * 100_000
    )
    model = random_model(words=[composed := unicodedata.normalize("NFC", in_order)])
    cli("export", saved(model, tmp_path / "m"), "--rows", tmp_path / "rows")
    output = subprocess.check_output(
        [cpp_query, f"path={tmp_path}/rows"], input=word.encode(), timeout=60
    )
    assert float(output.split()[0]) == pytest.approx(ngram_scores(model, composed).sum(), abs=1e-4)


@pytest.mark.quick
@pytest.mark.parametrize("language", RAW)
def test_tokenised_and_escaped_text_gives_the_raw_texts_words(language):
    moses = MosesTokenizer(language)
    for raw in RAW[language]:
        expected = moses.tokenize(raw, escape=False)
        assert words(raw, language) == expected
        for options in ({"escape": False}, {}, {"aggressive_dash_splits": True}):
            assert words(moses.tokenize(raw, return_str=True, **options), language) == expected


def test_the_penn_treebanks_clitics():
    assert words("John 's dog does n't bark .", "en") == words("John's dog doesn't bark.", "en")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("language", "word"),
    [
        ("th", "น้ำแข็ง"),
        ("fa", "کتاب\u200cها"),
        ("si", "ශ්\u200dරී"),
        ("yo", "ẹ̀kọ́"),
        ("my", "မြန်မာ"),
        ("ru", "за\u0301мок"),
        ("de", "Bahn\xadhof"),
        ("en", "서울"),
        ("en", "👩\u200d🚀"),
        ("en", "\u0225\u0224"),
        ("en", "[UNK]"),
    ],
)
def test_marks_and_joiners_stay_in_their_words(language, word):
    assert words(f"¤({word}), {word}.", language) == ["¤", "(", word, ")", ",", word, "."]


def test_a_model_from_before_keep_tokens_scores_as_it_did(cli, tmp_path):
    model = random_model(words=["it", "'s", "'", "s"])
    model.text = TextSettings(tokenize="en")
    path = saved(model, tmp_path / "m")
    result = cli("score", path, write_lines(tmp_path / "t", ["it 's"]))
    assert float(result.out) == pytest.approx(ngram_scores(model, "it ' s").sum(), abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "text", "read"),
    [
        ({"lowercase": True, "turkic_case": True}, "İZMİR I\u0307P ILIK SIR", "izmir ip ılık sır"),
        ({"unicode_form": "none"}, "e\u0301 é \ufeff\uf900", "e\u0301 é \uf900"),
        ({"unicode_form": "none", "lowercase": True, "turkic_case": True}, "I\u0307P", "ip"),
    ],
)
def test_every_route_reads_the_same_words(cli, cpp_query, tmp_path, settings, text, read):
    model = random_model(words=read.split())
    model.text = TextSettings(**settings)
    scorer = rbmlm.load(saved(model, tmp_path / "m"))
    decoder = scorer.decoder()
    step, state, _ = decoder.step(decoder.begin(), text)
    scores = [scorer.score(text), *scorer.score_batch([text]), step + decoder.end([state])[0]]
    cli("export", tmp_path / "m", "--rows", tmp_path / "rows")
    with Server(tmp_path / "m", "127.0.0.1:0") as server, Client(server.address) as client:
        assert client.words_of(text) == read.split()
        scores.append(client.score(text))
        for origin in (f"path={tmp_path}/rows", f"address={server.address}"):
            scores.append(
                float(subprocess.check_output([cpp_query, origin], input=text.encode()).split()[0])
            )
    assert scores == pytest.approx([ngram_scores(model, read).sum()] * 6, abs=1e-4)
