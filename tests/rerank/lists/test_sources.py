"""`nbest add` with sources and ensembles, locally and through a real server."""

import pytest

import rbmlm
from rbmlm_rerank import NBestList
from rbmlm_server import Server
from support import write_lines

SOURCES = ["A NAM .", "EHT GOD", "A ESROH"]
ENTRIES = [(2, "a horse", "1-0 0-1"), (0, "a man .", "0-0 1-1 2-2"), (0, "the man", "")]
NAMES = ["RBMLMDefault0", "RBMLMForward0", "RBMLMBackward0", "RBMLMSource0"]


@pytest.fixture(scope="module")
def served(ensemble):
    with Server(ensemble, "127.0.0.1:0") as server:
        yield server.address


@pytest.fixture(params=["--model", "--server"])
def add(request, cli, ensemble, served, tmp_path):
    """Add the ensemble to some lines, and return the list, or the error."""

    def run(lines, *flags, status=0):
        where = ensemble if request.param == "--model" else served
        nbest, output = write_lines(tmp_path / "list", lines), tmp_path / "out"
        result = cli(
            "nbest", "add", nbest, request.param, where, "-o", output, *flags, status=status
        )
        assert output.exists() != bool(status)
        return result.err if status else NBestList.read(output)

    return run


def moses_lines(entries=ENTRIES, between=""):
    return [f"{n} ||| {text} ||| F= 1 ||| 0 |||{between} {links}" for n, text, links in entries]


def scores(ensemble, member, *, given=False):
    scorer, entries = rbmlm.load_ensemble(ensemble)[member], sorted(ENTRIES, key=lambda e: e[0])
    each = [
        scorer.score(text, source=SOURCES[n], alignment=links if given else None)
        for n, text, links in entries
    ]
    return pytest.approx(each, abs=1e-5)


def test_each_member_adds_a_named_feature(add, ensemble, tmp_path):
    nbest = add(moses_lines(), "--source", write_lines(tmp_path / "s", [*SOURCES, ""]))
    assert list(nbest.dense) == ["F", *NAMES]
    for name, member in zip(NAMES, ["default", "forward", "backward", "source"], strict=True):
        assert nbest.dense[name][:, 0] == scores(ensemble, member)


@pytest.mark.parametrize("segmentation", ["", " 0-1=0-1 |||"])
def test_the_lists_own_alignments(add, ensemble, tmp_path, segmentation):
    flags = "--source", write_lines(tmp_path / "s", SOURCES), "--list-alignments", "--name", "Toy"
    column = add(moses_lines(between=segmentation), *flags).dense["ToySource"][:, 0]
    assert column == scores(ensemble, "source", given=True)
    assert column != scores(ensemble, "source")


def test_fairseqs_lines_serve_as_the_source(add, ensemble):
    lines = [
        "S-2\tA ES@@ ROH",
        "H-2\t-1\ta hor@@ se",
        "S-0\tA NAM .\r",
        "H-0\t-1\ta man .",
        "H-0\t-2\tthe man",
    ]
    assert add(lines, "--undo", "bpe").dense["RBMLMSource0"][:, 0] == scores(ensemble, "source")


@pytest.mark.parametrize(
    ("lines", "sources", "cause"),
    [
        (moses_lines(), None, "list, line 1: id 2 has no source, which a model needs"),
        (moses_lines()[::-1], SOURCES[:2], "list, line 3: id 2 has no source: "),
        (moses_lines(), SOURCES * 2, "line 4: the source has 6 lines, but"),
        (
            ["", *moses_lines([*ENTRIES, (1, "a", "2-0")])],
            SOURCES,
            "list, line 5: the link 2-0 is out",
        ),
        (["0 ||| a ||| F= 1 ||| 0"], SOURCES[:1], "list, line 1: has no alignment"),
        (moses_lines([("x", "a", "")]), SOURCES, "list, line 1: the id 'x' is no line number"),
    ],
)
def test_mistakes_are_named(add, tmp_path, lines, sources, cause):
    flags = ("--source", write_lines(tmp_path / "s", sources)) if sources else ()
    assert cause in add(lines, *flags, "--list-alignments", status=1)


def test_the_last_ids_may_be_missing_on_request(add, tmp_path):
    source = write_lines(tmp_path / "s", SOURCES * 2)
    assert len(add(moses_lines(), "--source", source, "--sentences", 6).texts) == 3
