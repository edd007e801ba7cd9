"""Text out of JSON lines and tables, against the writers of those formats."""

import csv
import io
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rbmlm import InputError, LimitError
from rbmlm.limits import MAX_LINE_BYTES
from rbmlm_records.opening import RecordReader

PIECES = st.sampled_from(["a", "bé", " ", " ", '"', ",", ";", "\n", "'", "\\"])
DOCUMENTS = st.lists(st.lists(PIECES, max_size=8).map(lambda p: "x" + "".join(p)), min_size=1)


def records(content, name="f", **selector):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_bytes(content.encode())
        form, batches = RecordReader(**selector).open(path)
        return [
            pair for each in batches for pair in zip(each.places, form.texts(each), strict=True)
        ]


def texts(*file, **selector):
    return [text for _, text in records(*file, **selector)]


@given(
    DOCUMENTS,
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(0, 2),
)
def test_what_the_csv_module_writes_is_read_back(documents, delimiter, quoting, end, place):
    rows = [["id", "kind"], *([n, "news"] for n in range(len(documents)))]
    for row, text in zip(rows, ["text", *documents], strict=True):
        row.insert(place, text)
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator=end).writerows(rows)
    assert texts(file.getvalue(), column="text") == documents
    numbered = {"column": place + 1, "name": "f.csv"}
    assert texts(file.getvalue(), **numbered) == ["text", *documents]
    assert texts(file.getvalue(), **numbered, header=True, delimiter=delimiter) == documents


@pytest.mark.parametrize("name", ["f.csv", "F.CSV", "f.tsv", "f"])
@pytest.mark.parametrize("text", ["a , b .", "a; b", "a | b", "\ta\n\tb\n\tc", "a ||| b", "text"])
@pytest.mark.parametrize("width", [1, 2])
def test_the_text_has_no_say_in_the_delimiter(name, text, width):
    rows = [["id", "text"][-width:], *([n, text][-width:] for n in range(30))]
    delimiter = "," if name.lower() == "f.csv" else "\t"
    csv.writer(file := io.StringIO(), delimiter=delimiter).writerows(rows)
    found = texts(file.getvalue(), name, column="text")
    assert [each.strip() for each in found] == [text.strip()] * 30


@pytest.mark.parametrize(
    ("name", "content", "selector", "expected"),
    [
        ("f.csv", "id;text\n1;a, b\n2;c, d\n", {"column": "text"}, ["a, b", "c, d"]),
        ("f.csv", "id;text\n1;a, b\n", {"column": 2, "header": True}, ["a, b"]),
        ("f.csv", '1,"a; b"\n2,c\n', {"column": 2}, ["a; b", "c"]),
        ("f.csv", "sep=;\n1;a, b\n", {"column": 2}, ["a, b"]),
        ("f.csv", "1;a, b\n", {"column": 2, "delimiter": ";"}, ["a, b"]),
        ("f.csv", "id,text,note\n1,a\n2,b,c,,\n", {"column": "text"}, ["a", "b"]),
        ("f.tsv", "id,text\n1,a\n", {"column": "text"}, ["a"]),
        ("f.tsv", "text\ntext, a\n", {"column": "text"}, ["text, a"]),
        ("f.tsv", "a, b\nc, d\n", {"column": 1}, ["a, b", "c, d"]),
        ("f", "a, b\tc; d\n", {"column": 1}, ["a, b"]),
        ("f", "a, b\n", {"column": 1, "delimiter": "tab"}, ["a, b"]),
        ("f", '0 ||| "a, b ||| 1\n', {"column": 2}, [' "a, b ']),
        ("f", "1\t<html>\n2\t[]\n", {"column": 2}, ["<html>", "[]"]),
        ("f", '{"id": 1}\ta\n', {"column": 2}, ["a"]),
        ("f.csv", "", {"column": "text"}, []),
    ],
)
def test_the_name_and_the_first_row_decide(name, content, selector, expected):
    assert texts(content, name, **selector) == expected


@pytest.mark.parametrize(
    ("name", "content", "selector", "error"),
    [
        ("f.csv", "1;a, b\n2;c, d\n", {"column": 2}, "line 1: ',' or ';' .*--delimiter"),
        ("f", "a, b\nc, d\n", {"column": 1}, "line 1: ',' .*--delimiter"),
        ("f.csv", "a; b\nc\n", {"column": 1}, "line 2: has 1 columns.*--delimiter"),
        ("f.csv", "text\na, b\n", {"column": "text"}, "line 2: has 2 columns.*--delimiter"),
        ("f.csv", "Text\nid;text\n1;a\n", {"column": "text"}, "--delimiter"),
        ("f.csv", "id:text\n1:a\n", {"column": "text"}, "no column named text.*--delimiter"),
        ("f.csv", "id,kind\n1,text\n2,image\n", {"column": "text"}, "no column named text"),
        ("f", "text\na\n", {"column": "text", "added_fields": ("p",)}, "one column.*--delimiter"),
        ("f.csv", "text\na\n", {"column": "text", "header": False}, "--no-header"),
        ("f.csv", "a\n", {"column": 1, "delimiter": ", "}, "--delimiter takes"),
    ],
)
def test_what_is_ambiguous_names_its_flag(name, content, selector, error):
    with pytest.raises(InputError, match=error):
        records(content, name, **selector)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("f.jsonl", lambda text: json.dumps({"text": text})),
        ("f.csv", lambda text: f'1,"{text}"'),
        ("f.tsv", lambda text: f'1\t"{text}"'),
        ("one.csv", lambda text: f'"{text}"'),
    ],
)
@pytest.mark.parametrize("end", ["\n", " "], ids=["many lines", "one line"])
def test_a_record_over_the_limit_is_one_bad_record(name, write, end):
    long = f"{'word ' * 200}, more{end}" * (MAX_LINE_BYTES // 1000)
    content = "".join(f"{write(text)}\n" for text in ["a", long, "c"])
    selector = {"field": "text"} if "json" in name else {"column": 1 if "one" in name else 2}
    with pytest.raises(LimitError, match=r"line 2: .*limit of 16 MiB.*--skip-bad-lines"):
        texts(content, name, **selector)
    assert texts(content, name, **selector, skip_bad_lines=True) == ["a", None, "c"]


def test_a_cell_that_is_cut_off_gives_no_false_records():
    content = 'id,text\n1,a\n2,"one\ntwo, three\nfour'
    assert texts(content, "f.csv", column="text", skip_bad_lines=True) == ["a", None, None, None]


@pytest.mark.parametrize("form", ["{n}\t{s}", "{s}\t{n}", "{n}\t{s}\tmore"])
@pytest.mark.parametrize(
    "sentences",
    [
        ['"It opens here', "goes on", 'and closes here"', "plain"],
        ['"Hello," he said', '"All of it is quoted."', 'a 5" nail', '""'],
        ['"', '"', "a", '"never closed'],
        ['"a" and "b"', ' "indented"', "c"],
    ],
)
def test_stray_quotes_in_tsv_are_text(form, sentences):
    content = "".join(form.format(n=n, s=s) + "\n" for n, s in enumerate(sentences))
    assert texts(content, column=form.split("\t").index("{s}") + 1) == sentences


def test_a_record_has_the_line_where_it_starts(caplog):
    content = 'id\ttext\n1\t"one\n\n\ttwo"\n\n2\t\nid\ttext\n3\t"a\nb\tc"\n'
    assert records(content, column="text") == [(2, "one\n\n\ttwo"), (6, ""), (8, "a\nb\tc")]
    assert "left out 1 of the rows, which repeat the header" in caplog.text


@pytest.mark.parametrize("delimiter", ",\t")
def test_documents_longer_than_the_sample(delimiter):
    document = "one, two; three\n" * 20_000
    content = f"text{delimiter}id\n" + f'"{document}"{delimiter}1\n' * 2
    assert texts(content, column="text") == [document] * 2


def test_a_quoted_cell_between_others():
    assert texts('1\t"one\ntwo"\tx\n2\tthree\ty\n', column=2) == ["one\ntwo", "three"]


def test_a_name_may_differ_in_case_if_none_is_exact():
    assert texts("ID, Text\n1,a\n", column="text") == ["a"]
    assert texts("TEXT,text\n1,a\n", column="text") == ["a"]


def test_a_title_may_stand_before_the_header(caplog):
    assert texts("A report, of May\n\nid;text\n1;a\n", "f.csv", column="text") == ["a"]
    assert "starts in line 3, after a title" in caplog.text
    assert texts("sep=;\nA report\nid;text\n1;a\n2;b\n3;c\n", column="text") == ["a", "b", "c"]


def test_words_after_ids():
    assert texts("u1 a b\nu2\tc  d\n\n u3\n", column="2-") == ["a b", "c d", "", ""]


@given(st.lists(st.text() | st.none(), min_size=1), st.booleans())
def test_json_lines(documents, is_ascii):
    lines = [json.dumps({"a": {"b": text}}, ensure_ascii=is_ascii) for text in documents]
    content = "\n".join([*lines, "", '{"other": 1}', ""])
    assert texts(content, field="a.b") == [text or "" for text in documents] + [""]


@pytest.mark.parametrize(
    ("content", "selector", "error"),
    [
        ('{"t": "a"}\n{"t": "b\n', {"field": "t"}, "f, line 2: is not JSON"),
        ('[{"t": "a"}]\n', {"field": "t"}, "f: is a JSON array; `jq -c"),
        ("[" * 100_000 + "\n", {"field": "t"}, "f, line 1: is not JSON"),
        ('{"t": "a"}\n\n{"t": 3}\n', {"field": "t"}, "f, line 3: .*must be a string"),
        ('{"t": {"en": "a", "de": "b"}}\n', {"field": "t"}, "f, line 1: .*one of: t.en, t.de"),
        ('{"id": 1, "body": "a"}\n', {"field": "t"}, "f, line 1: .*one of: id, body"),
        ("id\tbody\n1\ta\n", {"column": "t"}, "f, line 1: has no column named t.*id, body"),
        ("t\tt\n1\ta\n", {"column": "t"}, "f, line 1: has more than one"),
        ("1\ta\n2\tb\n3\n", {"column": 2}, "f, line 3: has no column 2"),
        ("u1 a b\nu2 c\n", {"column": 2}, "f, line 1: .*--column 2-"),
        ("1\ta\n2\tb\tc\n3\td\n", {"column": 2}, "f, line 2: has 3 columns"),
        ("1,a\n2,well, b\n3,c\n", {"column": 2}, "f, line 2: has 3 columns"),
        ('1,a\n2,"b\n3,c\n', {"column": 2}, "f, line 2: its quotes are broken"),
        ('{"id": 1}\n', {}, "f: its lines are JSON; give --field one of: id"),
        ("a\n", {"column": "0"}, "counted from 1"),
        ("a\n", {"column": 1, "field": "t"}, "either"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors(content, selector, error):
    with pytest.raises(InputError, match=error):
        records(content, **selector)


@pytest.mark.parametrize(
    ("content", "selector"),
    [
        ('{"t": "a"}\n{"t": "b\n{"t": "c"}\n', {"field": "t"}),
        ('{"t": "a"}\n{"t": 3}\n{"t": "c"}\n', {"field": "t"}),
        ('1,a\n2,"b\n3,c\n', {"column": 2}),
        ("1\ta\n2\n3\tc\n", {"column": 2}),
    ],
)
def test_a_broken_record_is_skipped_on_request(content, selector):
    with pytest.raises(InputError, match=r"line 2: .*--skip-bad-lines"):
        records(content, **selector)
    assert texts(content, **selector, skip_bad_lines=True) == ["a", None, "c"]
