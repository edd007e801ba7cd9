"""Files that are not sentences are refused, with a way on that works. Honest text never is."""

import gzip
import itertools
import json
import random
import re

import pyarrow as pa
import pytest
from pyarrow import feather

from rbmlm import InputError, read_lines
from rbmlm_records.signs import check_start
from rbmlm_training import train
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


def check(lines, field=None, column=None):
    check_start("".join(f"{line}\n" for line in lines), "corpus", field, column)


WARC = each("WARC/1.0\r\nWARC-Type: conversion\r\nContent-Length: 9\r\n\r\n{s}\r\n\r")
OBJECTS = [{"id": n, "text": s} for n, s in enumerate(TEXTS)]
# Each with a part of its error.
NOT_SENTENCES = {
    "JSON lines": (list(map(json.dumps, OBJECTS)), "--field one of: id, text"),
    "one JSON object": (json.dumps({"all": OBJECTS}, indent=1).split("\n"), "on each line"),
    "JSON array": (json.dumps(OBJECTS, indent=2).split("\n"), "jq"),
    "JSON array on one line": ([json.dumps(OBJECTS)], "jq"),
    "JSON strings": (json.dumps(TEXTS, indent=0).split("\n"), "jq"),
    "JSON strings on one line": ([json.dumps(TEXTS)], "jq"),
    "WARC": (WARC, "WarcReader"),
    "TSV": (each("{w}\t{s}", PROSE), "--column"),
    "n-best list": (each("0 ||| {s} ||| LM0= -{t:.2f} ||| -3", PROSE), "--column"),
    "Kaldi": (each("spk1-utt{n} {s}", PROSE), "--column 2-"),
    "LibriSpeech": (each("19-198-{n:04} {s}", PROSE), "--column 2-"),
    "SGML": (each('<seg id="{n}">{s}</seg>'), "XML"),
    "XML": (['<?xml version="1.0"?>', *each("<tu>\n{s}\n</tu>")], "XML"),
    "HTML": (["<!DOCTYPE html>", *each("<p>{s}\n{s}</p>")], "HTML"),
    "wiki": (['<doc id="1" title="A">', *TEXTS * 50, "</doc>"], "<doc>"),
    "wiki, from the middle": ([*TEXTS * 50, "</doc>"], "<doc>"),
    "newswire": (each("<DOC>\n<P>\n{s}\n</P>\n</DOC>"), "<doc>"),
    "SRT": (each("{n}\n00:00:{n:02},000 --> 00:00:{n:02},900\n{s}\n"), "subtitles"),
    "VTT": (["WEBVTT", "", *each("00:{n:02}.000 --> 00:{n:02}.900\n{s}\n")], "subtitles"),
    "ARPA": (["", "\\data\\", "ngram 1=60", "", *each("-{t:.2f}\t{w}\t-0.3")], "ARPA"),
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
    "chat": each("{s} <3\n>_< {s} =)\n<{w}> {s} :-}}"),
    "Chinese": CHINESE,
    "Chinese with plain commas": ["他每天跑步,然后在 8 点吃饭。"] * 60,
    "brackets first": ['["Well," he said]', "{laughs} so", *TEXTS],
    "italics first": ["<i>so</i>", *TEXTS],
    "a little markup": [*TEXTS, "<i>so</i>", '{"a": 1}', "x=3", "a\tb"],
}


@pytest.mark.parametrize("name", NOT_SENTENCES)
def test_other_formats_are_named(name):
    lines, cause = NOT_SENTENCES[name]
    with pytest.raises(InputError, match=rf"corpus: .*{re.escape(cause)}.*--as-is"):
        check(lines)


@pytest.mark.parametrize("name", HONEST)
def test_sentences_are_read_as_they_are(cli, model_path, tmp_path, name):
    text = write_lines(tmp_path / "text", HONEST[name])
    assert cli("filter", model_path, text, "--keep", 1).lines == HONEST[name]


def test_the_text_of_a_field_is_never_judged(tmp_path):
    documents = ["\n".join(lines) for lines, _ in NOT_SENTENCES.values()]
    for document in documents:
        check([json.dumps({"text": document})], field="text")
        check(["id,text", f'1,"{document}"'], column="text")
    path = write_lines(tmp_path / "c", [json.dumps({"text": each}) for each in documents[::-1]])
    assert "<seg" in train(path, field="text", **SMALL).vocabularies[0]


@pytest.mark.parametrize("name", ["WARC", "JSON array", "Arrow", "Arrow stream", "binary WARC"])
def test_no_command_or_flag_shreds_a_file(cli, documents, tmp_path, name):
    path, table = tmp_path / "data", pa.table({"text": TEXTS})
    if name == "Arrow":
        feather.write_feather(table, path)
    elif name == "Arrow stream":
        with pa.ipc.new_stream(path, table.schema) as stream:
            stream.write(table)
    elif name == "binary WARC":
        path.write_bytes(gzip.compress(b"WARC/1.1\r\nWARC-Type: response\r\n\r\n\xff\xd8\0\n"))
    else:  # only the array's last line is an object
        write_lines(path, WARC if name == "WARC" else ["[", '{"text": "a"},', '{"text": "b"}', "]"])
    model, out = documents.model, tmp_path / "out"
    for command in [
        ["train", path, "-o", out],
        ["score", model, path],
        ["eval", model, path],
        ["filter", model, path, "--keep", 0.5, "-o", out],
        ["mix", model, model, "--valid", path, "-o", out],
    ]:
        for flags in ([], ["--field", "text", "--skip-bad-lines"], ["--column", 1]):
            assert re.search("WARC|Arrow|array", name)[0] in cli(*command, *flags, status=1).err
            assert not out.exists()


@pytest.mark.parametrize("lines", [CHINESE, WORDS], ids=["Chinese", "words"])
def test_a_model_of_words_needs_spaces(cli, tmp_path, lines):
    flags = "-o", tmp_path / "m", *SMALL_FLAGS
    text = write_lines(tmp_path / "text", [line * 2 for line in lines])
    assert "--units char" in cli("train", text, *flags, status=1).err
    assert "--units" not in cli("train", text, *flags, "--units", "char").err
    records = write_lines(text, [json.dumps({"text": line * 2}) for line in lines])
    assert "--units char" in cli("train", records, *flags, "--field", "text").err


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
        "BAD": write_lines(tmp_path / "bad", NOT_SENTENCES["SGML"][0]),
    }
    flags = SMALL_FLAGS if command[0] == "train" else []
    command = [*(files.get(word, word) for word in command), "-o", tmp_path / "out", *flags]
    assert f"{files['BAD']}: each line is an XML element" in cli(*command, status=1).err
    assert set(tmp_path.iterdir()) == set(files.values())
    assert "warning" not in cli(*command, "--as-is").err


def test_a_list_of_sentences_is_checked():
    with pytest.raises(InputError, match="--as-is"):
        train(sentences=NOT_SENTENCES["SGML"][0], **SMALL)
    assert "<seg" in train(sentences=NOT_SENTENCES["SGML"][0], as_is=True, **SMALL).vocabularies[0]


@pytest.mark.parametrize(
    "name",
    ["kyoto/dev.ja", "kyoto/dev.en", "multi30k/dev.de", "ptb/valid.txt.gz", "speech/dev.ref"],
)
def test_slices_of_real_text_are_accepted(data, name):
    lines, refused = list(read_lines(data / name)), []
    for start in range(0, len(lines), 20):
        try:
            check(lines[start : start + 20])
        except InputError as error:
            refused.append(str(error))
    assert not refused


@pytest.mark.parametrize("language", ["en", "zh", "is", "ru", "fa", "es", "cs"])
def test_real_web_pages_are_accepted(data, language):
    refused = []
    for line in read_lines(data / f"web/{language}.labelled.jsonl.xz"):
        try:
            check(json.loads(line)["text"].split("\n"))
        except InputError as error:
            refused.append(str(error))
    assert not refused
