"""Files that are not sentences are refused, with a way on that works. Honest text never is."""

import csv
import io
import itertools
import json
import random
import re
import shlex

import pytest

from rbmlm import InputError
from rbmlm.records.opening import Record, RecordReader
from rbmlm.text.reader import read_lines
from rbmlm_training import train
from rbmlm_training.data.corpus_check import check_sentences
from rbmlm_training.data.corpus_files import CorpusFormat
from support import SMALL, SMALL_FLAGS, toy_sentences, write_lines

TEXTS = toy_sentences(60, seed=3)
PROSE = [f"Well, {text[:-2]}, I think." if n % 3 else text for n, text in enumerate(TEXTS)]
WORDS = ["".join(letters) for letters in itertools.product("bdk", "aeio", "lmnst")]
CHINESE = ["今天天气很好,我们去公园。", "他在2019年买了一本书。", "车站在哪里,你知道吗,先生?"] * 9


def each(form, texts=TEXTS):
    """Fill in a sentence s, its number n, a random number r, two times t and u, and a word w."""
    numbers = random.Random(0)
    filled = (
        form.format(s=s, n=n, r=numbers.randrange(2, 9999), t=n * 3.17, u=n * 3.17 + 3, w=WORDS[n])
        for n, s in enumerate(texts)
    )
    return "\n".join(filled).split("\n")


def table(rows, **dialect):
    csv.writer(file := io.StringIO(), lineterminator="\n", **dialect).writerows(rows)
    return file.getvalue().split("\n")


def read(path, lines, field=None, column=None, **options):
    blocks = CorpusFormat(RecordReader(field, column)).read(
        write_lines(path, lines), "utf-8", **options
    )
    return list(filter(None, b"".join(blocks).decode().split("\n")))


# The flag that the error names gives the sentences.
READABLE = {
    "JSON lines": [json.dumps({"url": "http://a.example/b", "body": s, "n": 1}) for s in PROSE],
    "TSV": each("{w}\t{s}", PROSE),
    "TSV with a header": ["file\ttext\tvotes", *each("c{n}.mp3\t{s}\t{r}", PROSE)],
    "quoted TSV": table(
        [(1, "\n".join(PROSE[:58]), "x"), (2, "\n".join(PROSE[58:]), "y")], delimiter="\t"
    ),
    "numbered TSV": each("{n}\t{s}", PROSE),
    "CSV": table([("label", "review"), *zip(itertools.cycle(["good", "bad"]), PROSE)]),
    "CSV, text first": table(zip(PROSE, WORDS, strict=True), quoting=csv.QUOTE_ALL),
    "CSV with semicolons": table([("", "Satz"), *enumerate(PROSE)], delimiter=";"),
    "bars": each("LJ001-{n:04}|{s}", PROSE),
    "n-best list": each("0|||{s}|||LM0= -{t:.2f}|||-3", PROSE),
    "Kaldi": each("spk1-utt{n} {s}", PROSE),
    "Kaldi with underscores": each("{w}_a {s}", PROSE),
    "Kaldi in another script": each("диктор_{n} {s}", PROSE),
    "LibriSpeech": each("19-198-{n:04} {s}", PROSE),
    "padded ids": each("{r:06} {s}", PROSE),
    "paths": each("audio/{w}.wav {s}", PROSE),
    "numbered lines": each("{n} {s}", PROSE),
    "numbered list": each("{n}. {s}", PROSE),
    "verses": each("3:{n} {s}", PROSE),
    "scores first": each("-{t:.3f} {s}", PROSE),
    "fastText labels": [f"__label__{n % 2} {s}" for n, s in enumerate(PROSE)],
    "STM": each("talk 1 Ann {t:.2f} {u:.2f} <o,f0,female> {s}", PROSE),
    "STM with no label": each("rec7 A rec7_A {t:.2f} {u:.2f} {s}", PROSE),
    "log": each("2021-03-04 10:11:{n:02} {s}", PROSE),
    "lyrics": each("[00:{t:05.2f}] {s}", PROSE),
}
OTHERS = {
    "JSON": json.dumps([{"id": n, "text": s} for n, s in enumerate(TEXTS)], indent=2).split("\n"),
    "JSON on one line": [json.dumps([{"text": s} for s in TEXTS])],
    "JSON strings": json.dumps(TEXTS, indent=0).split("\n"),
    "JSON strings on one line": [json.dumps(TEXTS)],
    "JSON tokens": [json.dumps(s.split()) for s in TEXTS],
    "Python objects": [repr({"text": s}) for s in TEXTS],
    "Python tuples": [repr((n, s)) for n, s in enumerate(TEXTS)],
    "YAML": each("- id: {n}\n  text: {s}"),
    "SGML": each('<seg id="{n}">{s}</seg>'),
    "XML with spaces": each("<p> {s} </p>"),
    "XML with lines of text": each("<item>\n{s}\n{s}\n</item>"),
    "HTML": ["<!DOCTYPE html>", "<body>", *each("<p>{s}\n{s}\n{s}\n{s}</p>"), "</body>"],
    "newswire": each("<P>\n{s}\n{s}\n{s}\n{s}\n</P>"),
    "TMX": each('<tu>\n <tuv xml:lang="en">\n  <seg>{s}</seg>\n </tuv>\n</tu>'),
    "wiki documents": each('<doc id="{n}" title="{w}">\n{w}\n\n{s}\n{s}\n{s}\n{s}\n</doc>'),
    "glued boundaries": each("<s>{s}</s>"),
    "SRT": each("{n}\n00:00:{n:02},000 --> 00:00:{n:02},900\n{s}\n{s}\n"),
    "VTT": ["WEBVTT", "", *each("00:{n:02}.000 --> 00:{n:02}.900 align:start\n{s}\n{s}\n")],
    "SBV": each("0:00:{n:02}.000,0:00:{n:02}.900\n{s}\n"),
    "ASS": each("Dialogue: 0,0:00:{n:02}.00,0:00:{n:02}.90,Default,,0,0,0,,{s}", PROSE),
    "MicroDVD": each("{{{n}}}{{{r}}}{s}"),
    "TextGrid": each('intervals [{n}]:\n xmin = {t:.2f}\n xmax = {u:.2f}\n text = "{s}"'),
    "gettext": each('#: a.c:{n}\nmsgid "{s}"\nmsgstr "{s}"\n'),
    "properties": each("{w}={s}"),
    "LaTeX": each("\\item {s}"),
    "CTM": each("talk A {t:.2f} 0.30 {w}"),
    "trn": each("{s} (spk_{n})"),
    "scores last": each("{s} -{t:.2f}"),
    "CoNLL": [f"{w} {('NN B-NP', 'VBZ B-VP', ', O')[n % 3]}" for n, w in enumerate(WORDS)],
    "CoNLL-U": each("# text = {s}" + "\n1\t{w}\t{w}\tNOUN\t_\t_\t0\troot\t_\t_" * 4 + "\n"),
    "CoNLL with tabs": [
        w + ("\tNNP\tB-NP\tB-PER", "\tVB\tO\tO")[n % 2] for n, w in enumerate(WORDS)
    ],
    "word counts": each("{w} {r}"),
    "word list": WORDS,
    "vectors": each("{w} {t:.3f} -{u:.3f} 0.{r} 0.{n} -0.{r} 0.{r}"),
    "ARPA": ["\\data\\", "ngram 1=60", "", *each("-{t:.2f}\t{w}\t-0.3\n-{u:.2f}\t{w} {w}")],
    "phrase table": each("{w} ||| {w} {w} ||| 0.1 0.2 ||| 0-0"),
    "pairs": each("{s} ||| {s}"),
    "fairseq": each("S-{n}\t{s}\nH-{n}\t-0.5\t{s}\nP-{n}\t-0.1 -0.2"),
    "unquoted CSV": each("{w},{s}", PROSE),
    "Markdown table": each("| {n} | {s} |"),
    "no spaces": CHINESE,
    "one line with no spaces": CHINESE[:1],
}
HONEST = {
    "toy": TEXTS,
    "prose": PROSE,
    "one line": TEXTS[:1],
    "one word": ["yes"],
    "one line many times": ["It is 3.5 km, or 2.2 miles."] * 50,
    "commands": ["yes", "no", "stop", "go"] * 20,
    "queries": [" ".join(WORDS[n : n + 1 + (n % 4 == 0)]) for n in range(60)],
    "fixed length": each("the {w} runs ."),
    "capitals": each("THE {w} RUNS".upper().replace("W", "w")),
    "boundaries": each("<s> {s} </s>"),
    "tags": [f"<2{('en', 'de')[n % 2]}> [noise] {s} <sos/eos>" for n, s in enumerate(TEXTS)],
    "unknown words": each("<unk>, {s} <<unk>>"),
    "a tab at one end": each("\t{s}\n{s}\t"),
    "tabs for spaces": [s.replace(" ", "\t") for s in TEXTS],
    "tabs for spaces, fixed length": each("the\t{w}\truns\t."),
    "quotes": each('"{s}," she said, "{w}."'),
    "reported speech": each('He said, "{s}"'),
    "whole quotes": each('"{s}"', PROSE),
    "speakers": each("Ann: {s}\nBob: {s}"),
    "escapes": each("he &apos;s {s} &quot;"),
    "a count first": each("{r} people saw {s}"),
    "a count last": each("this is sentence {n}"),
    "many numbers": each("In {r} it sold {r:,} units at ${t:.2f} , up {u:.1f} percent from {n}"),
    "a time last": each("{s} at 10:{n:02}"),
    "a price last": each("the {w} costs {t:.2f}"),
    "decimal commas": each("es kostet {n},50 Euro"),
    "arithmetic": each("{r} + {n} = x < {n}"),
    "token ids": each("{r} {n} 7 {r}"),
    "numbered words": [" ".join(f"w{n * k % 17}" for k in range(1, 3 + n % 7)) for n in range(60)],
    "pinyin": ["ni3 hao3 ma5", "wo3 hen3 hao3 xie4 xie5", "ta1 shi4 lao3 shi1"] * 9,
    "phones": ["HH AH0 L OW1", "AY1 AE1 M HH IY1 R", "AH0 K AE1 T"] * 9,
    "letters": [" ".join(f"{w}|{w}|") for w in WORDS],
    "factors": [" ".join(f"{w}|{w}_1|X={len(w)}" for w in s.split()) for s in TEXTS],
    "factors of fixed length": each("the|DT {w}|NN runs|VBZ"),
    "tagged words": [" ".join(f"{w}_NN" for w in s.split()) for s in TEXTS],
    "BPE": [s.replace("a", "a@@ ") for s in TEXTS],
    "BPE with word ends": [f"{s} ".replace(" ", "</w> ") for s in TEXTS],
    "SentencePiece": ["\u2581" + s.replace(" ", " \u2581").replace("e", " e") for s in PROSE],
    "a little markup": [*TEXTS, "<i>so</i>", '{"a": 1}', "x=3", "a\tb"],
}


@pytest.mark.parametrize("name", READABLE)
def test_the_named_flag_reads_the_sentences(tmp_path, name):
    with pytest.raises(InputError, match=r"corpus, line 1: .*--as-is") as refusal:
        read(tmp_path / "corpus", READABLE[name])
    flag, value = re.search(r"--(field|column) (\S+)\. ", str(refusal.value)).groups()
    assert read(tmp_path / "corpus", READABLE[name], **{flag: shlex.split(value)[0]}) == PROSE


@pytest.mark.parametrize("name", OTHERS)
def test_other_formats_are_refused(tmp_path, name):
    with pytest.raises(InputError, match=r"corpus, line \d+: this is not a sentence.*--as-is"):
        read(tmp_path / "corpus", OTHERS[name])


@pytest.mark.parametrize("name", HONEST)
def test_sentences_are_accepted(tmp_path, name):
    assert read(tmp_path / "corpus", HONEST[name]) == HONEST[name]


@pytest.mark.parametrize("lines", [CHINESE, WORDS], ids=["Chinese", "words"])
def test_smaller_units_need_no_spaces(tmp_path, lines):
    with pytest.raises(InputError, match="--units char"):
        read(tmp_path / "corpus", lines)
    assert read(tmp_path / "corpus", lines, needs_spaces=False) == lines


@pytest.mark.parametrize("form", ["utt{n}:{s}", "clip_{n}.wav-{s}"])
def test_no_advice_deletes_a_word(tmp_path, form):
    with pytest.raises(InputError, match="Put a tab between them and the words"):
        read(tmp_path / "corpus", each(form))


def test_an_arpa_model_is_named(tmp_path):
    with pytest.raises(InputError, match="ARPA model; train on the text"):
        read(tmp_path / "corpus", OTHERS["ARPA"])


def test_the_wrong_column_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"line 2: .*in column file, .*`c0.mp3`"):
        read(tmp_path / "corpus", READABLE["TSV with a header"], column="file")


@pytest.mark.parametrize(
    "command",
    [
        ["train", "BAD"],
        ["train", "GOOD", "BAD"],
        ["train", "GOOD", "--valid", "BAD"],
        ["train", "GOOD", "--source", "BAD"],
        ["train", "BAD", "--ensemble"],
        ["train", "BAD", "--units", "sentencepiece"],
        ["classes", "BAD"],
    ],
    ids=" ".join,
)
def test_every_text_is_checked_unless_as_is(cli, tmp_path, command):
    files = {
        "GOOD": write_lines(tmp_path / "good", TEXTS),
        "BAD": write_lines(tmp_path / "bad", OTHERS["SGML"]),
    }
    flags = SMALL_FLAGS if command[0] == "train" else []
    command = [*(files.get(word, word) for word in command), "-o", tmp_path / "out", *flags]
    assert f"{files['BAD']}, line 1: " in cli(*command, status=1).err
    assert set(tmp_path.iterdir()) == set(files.values())
    assert "warning" not in cli(*command, "--as-is").err


def test_a_list_of_sentences_is_checked():
    with pytest.raises(InputError, match="--as-is"):
        train(sentences=OTHERS["SGML"], **SMALL)
    assert "<seg" in train(sentences=OTHERS["SGML"], as_is=True, **SMALL).vocabularies[0]


@pytest.mark.parametrize(
    "name",
    ["kyoto/dev.ja", "kyoto/dev.en", "multi30k/dev.de", "ptb/valid.txt.gz", "speech/dev.ref"],
)
def test_slices_of_real_text_are_accepted(data, name):
    lines = list(itertools.starmap(Record, enumerate(read_lines(data / name), 1)))
    refused = []
    for start in range(0, len(lines), 50):
        try:
            check_sentences(lines[start : start + 50], name, needs_spaces=True)
        except InputError as error:
            refused.append(str(error))
    assert not refused


def test_the_chunking_data_is_refused(data):
    with pytest.raises(InputError, match="one word and its tags"):
        next(CorpusFormat().read(data / "conll2000/train.txt.gz", "utf-8"))
