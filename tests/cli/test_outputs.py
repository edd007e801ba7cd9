import contextlib
import io
import json
import os
import pty
import re
import shlex
import shutil
import subprocess
import tty
from pathlib import Path

import numpy as np
import pytest

import rbmlm
from rbmlm.storage.ensemble_folder import member_path, write_members
from support import COMMAND, likelihood_model, random_model, run, saved, write_lines

ODD_WORDS = ["\x1b[2J", "a\x07b", "\x9b31m", "\x7f", "\u202eabc"]
RAW = re.compile("[\x1b\x07\x9b\x7f\u202e]")
PERSIAN = "\u0645\u06cc\u200c\u0631\u0648\u0645"  # with a joiner, which is part of its spelling


def shell(line, folder):
    """Run a line in which `rbmlm` is the command, with Python's usual buffering."""
    script = f'unset PYTHONUNBUFFERED; rbmlm() {{ {shlex.join(COMMAND)} "$@"; }}; {line}'
    return subprocess.run(["sh", "-c", script], cwd=folder, capture_output=True)


@pytest.fixture
def folder(tmp_path):
    saved(random_model(), tmp_path / "m")
    write_lines(tmp_path / "text", ["a cat", "b"])
    write_lines(tmp_path / "list", ["0 ||| a ||| LM0= 1 ||| 1"])
    write_lines(tmp_path / "weights", ["LM0= 1"])
    return tmp_path


@pytest.mark.parametrize(
    "line",
    [
        "features m --npy text < text",
        "features m /dev/stdin --npy text < text",
        "features m text >> text",
        "explain m < text >> text",
        "predict m < text >> text",
        "export m --word2vec /dev/stdout >> m",
        "nbest rerank --weights weights < list >> list",
        "nbest add list --model m >> list",
        "nbest add list --model m --token-file text -o text",
    ],
)
def test_no_output_replaces_an_input(folder, line):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    result = shell(f"rbmlm {line}", folder)
    assert (result.returncode, b"is also an input" in result.stderr) == (1, True)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("name", ["model.rbm", "model.rbm.checkpoint", "held-out.txt"])
def test_the_demo_checks_every_output_before_it_writes_one(cli, tmp_path, name):
    corpus = write_lines(tmp_path / name, ["a b", "c d", "e f"])
    assert "also an input" in cli("demo", corpus, "--dir", tmp_path, status=1).err
    assert os.listdir(tmp_path) == [name]


def test_one_export_does_not_replace_another(cli, folder):
    (folder / "link").symlink_to("out")
    flags = "--npz", folder / "out", "--rows", folder / "link"
    assert "different files" in cli("export", folder / "m", *flags, status=1).err


@pytest.mark.parametrize(
    ("command", "stream"),
    [
        ("export m --word2vec", "/dev/stdout >> all"),
        ("export m --rows", "/dev/stderr 2>> all"),
        ("features m text --npy", "/dev/fd/3 3>> all"),
        ("quantize m -o", "/dev/stdout >> all"),
    ],
)
def test_a_redirected_stream_is_appended_to(cli, folder, command, stream):
    with contextlib.chdir(folder):
        cli(*command.split(), "alone")
    (folder / "all").write_bytes(b"earlier\n")
    assert shell(f"rbmlm {command} {stream}", folder).returncode == 0
    assert (folder / "all").read_bytes() == b"earlier\n" + (folder / "alone").read_bytes()


def test_an_array_can_go_to_a_pipe(folder):
    array = np.load(
        io.BytesIO(run("features", "m", "text", "--npy", "/dev/stdout", cwd=folder).stdout)
    )
    expected = rbmlm.load(folder / "m").hidden_features(["a cat", "b"])
    np.testing.assert_array_equal(array, np.concatenate(expected))


def test_an_ensemble_that_is_quantised_again_keeps_its_permissions(cli, tmp_path):
    (ensemble := tmp_path / "ensemble").mkdir()
    for name in (members := ["default", "forward"]):
        saved(random_model(), member_path(ensemble, name))
    write_members(ensemble, members)
    shutil.copytree(ensemble, tmp_path / "small")
    for path in (tmp_path / "small").iterdir():
        path.chmod(0o600)
    cli("quantize", ensemble, "-o", tmp_path / "small")
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "small").iterdir()} == {0o600}


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("info m >&-", 1, "Bad file descriptor"),
        ("score m text >&-", 1, "Bad file descriptor"),
        ("export m --npz /dev/stdout >&-", 1, "Bad file descriptor"),
        ("score m <&-", 1, "standard input: cannot read"),
        ("info m > /dev/full", 1, "No space left"),
        ("export m --npz /dev/full", 1, "No space left"),
        ("export m --npz out <&- >&- 2>&-", 0, ""),
        ("info missing 2>&-", 1, ""),
        ("info missing 2> /dev/full", 1, ""),
        ("info 2> /dev/full", 2, ""),
    ],
)
def test_a_closed_or_full_stream_gives_one_line_at_most(folder, line, status, cause):
    result = shell(f"rbmlm {line}", folder)
    assert (result.returncode, result.stdout) == (status, b"")
    assert re.fullmatch(f"rbmlm: error: .*{cause}.*\n" if cause else "", result.stderr.decode())


def test_a_name_that_is_not_utf_8_can_be_printed(tmp_path):
    result = run("cache", "--cache-dir", os.fsdecode(b"caf\xe9"), cwd=tmp_path)
    assert result.stdout == b"0.0 MB in caf\\udce9\n"


@pytest.fixture
def on_terminal(cli):
    """Run a command whose standard output is a terminal, and return the little that it shows."""

    def shown(*arguments):
        screen, device = pty.openpty()
        tty.setraw(device)
        with open(screen, "rb", buffering=0) as reader, open(device, "w") as terminal:
            with contextlib.redirect_stdout(terminal):
                cli(*arguments)
            print(end="END", file=terminal, flush=True)
            content = b""
            while not content.endswith(b"END"):
                content += reader.read(4096)
        return content.decode().removesuffix("END")

    return shown


@pytest.fixture
def odd_folder(tmp_path):
    model = likelihood_model(words=[*ODD_WORDS, PERSIAN])
    model.training = {
        "corpus": {"words": 1, "sentences": 1},
        "options": {"objective": " ".join(ODD_WORDS)},
    }
    saved(model, tmp_path / "m")
    write_lines(tmp_path / "text", ODD_WORDS)
    with contextlib.chdir(tmp_path):
        yield


@pytest.mark.usefixtures("odd_folder")
@pytest.mark.parametrize(
    "arguments",
    [
        ["features", "m", "text"],
        ["predict", "m", "a"],
        ["fill", "m", "a ___"],
        ["info", "m"],
        ["cache", "--cache-dir", "\x1b[2J"],
    ],
)
def test_controls_are_escaped_on_a_terminal_and_exact_elsewhere(cli, on_terminal, arguments):
    shown, exact = on_terminal(*arguments), cli(*arguments).out
    assert "\\x1b[2J" in shown
    assert not RAW.search(shown)
    assert "\x1b[2J" in exact
    assert (PERSIAN in shown) == (PERSIAN in exact) == (arguments[0] in ("predict", "fill"))


@pytest.mark.usefixtures("odd_folder")
@pytest.mark.parametrize(
    "arguments",
    [
        ["predict", "m", "a"],
        ["fill", "m", "a ___"],
        ["info", "m"],
        ["neighbors", "m", PERSIAN],
        ["explain", "m", " ".join(ODD_WORDS)],
    ],
)
def test_json_on_a_terminal_means_the_same(cli, on_terminal, arguments):
    shown, exact = on_terminal(*arguments, "--json"), cli(*arguments, "--json")
    assert not RAW.search(shown)
    assert RAW.search(exact.out)
    assert list(map(json.loads, shown.splitlines())) == list(map(json.loads, exact.lines))


@pytest.mark.usefixtures("odd_folder")
def test_messages_and_reports_never_hold_controls(cli):
    name = "".join(ODD_WORDS)
    saved(random_model(), Path("plain"))  # other tests have compiled its quantised kernels
    for text in (
        cli("info", name, status=1).err,
        cli("info", "m", name, status=2).err,
        cli("quantize", "plain", "-o", name).out,
        cli("neighbors", "m", PERSIAN).out,
        cli("explain", "m", name).out,
    ):
        assert "\\x1b[2J" in text
        assert not RAW.search(text)


def test_crfsuite_takes_each_label_for_a_label_of_its_own(cli, folder):
    # As CRFsuite's own reader gives them: it undoes \: and \\, and ends a name at a colon or NUL.
    read = {
        "@-@": "\\@-@",
        "@weight:2": "\\@weight:2",
        "@": "\\@",
        "\\@": "\\\\@",
        "un@@": "un@@",
        ":": ":",
        "a\\:b\\": "a\\:b\\",
        "%s": "%s",
    }
    lines = cli("features", folder / "m", write_lines(folder / "text", [" ".join(read)])).lines
    fields = [re.match(r"(?:\\[:\\]|[^:\t\0])*", line)[0] for line in lines[:-1]]
    assert [re.sub(r"\\([:\\])", r"\1", field) for field in fields] == list(read.values())


@pytest.mark.parametrize("scale", ["nan", "inf", "1e39", "x"])
def test_features_are_finite(cli, folder, scale):
    assert "must be a number" in cli("features", folder / "m", "--scale", scale, status=2).err
