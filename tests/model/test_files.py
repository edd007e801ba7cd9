import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import rbmlm
from rbmlm.files import atomic_write, check_output
from rbmlm.permissions import derived_from
from rbmlm.storage.ensemble_folder import write_members
from support import (
    SMALL_FLAGS,
    random_model,
    saved,
    started,
    toy_sentences,
    wait_until,
    write_lines,
)

# Writes its second argument to its first, and finishes when its input ends.
WRITER = """
import sys
from rbmlm.files import atomic_write
with atomic_write(sys.argv[1]) as file:
    file.write(sys.argv[2].encode())
    print(flush=True)
    sys.stdin.read()
"""


def writing(path, content):
    command = [sys.executable, "-c", WRITER, path, content]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"\n"
    return process


def write(path, content):
    with atomic_write(path) as file:
        file.write(content)


def test_an_input_is_known_under_any_name(tmp_path):
    (text := tmp_path / "text").write_text("a\n")
    (tmp_path / "soft").symlink_to(text)
    (tmp_path / "hard").hardlink_to(text)
    with open(text, "ab") as appended:
        for name in ("text", "soft", "hard", f"/dev/fd/{appended.fileno()}"):
            with pytest.raises(rbmlm.InputError, match="also an input"):
                check_output(tmp_path / name, [None, tmp_path / "missing", text])
    check_output(os.devnull, [os.devnull])


@pytest.mark.parametrize("name", ["/dev/fd/{}", "/proc/self/fd/{}"])
@pytest.mark.parametrize("mode", ["wb", "ab"])
def test_a_descriptor_is_written_where_it_stands(tmp_path, name, mode):
    with open(tmp_path / "all", mode, buffering=0) as shared:
        (tmp_path / "near").symlink_to(name.format(shared.fileno()))
        (tmp_path / "far").symlink_to("near")
        shared.write(b"1")
        write(name.format(shared.fileno()), b"2")
        write(tmp_path / "far", b"3")
        shared.write(b"4")
    assert (tmp_path / "all").read_bytes() == b"1234"


def test_a_descriptor_that_cannot_be_written_is_refused(tmp_path):
    (tmp_path / "text").write_text("a\n")
    with open(tmp_path / "text") as read_only:
        for number in (read_only.fileno(), 987_654):
            with pytest.raises(rbmlm.InputError, match="Bad file descriptor"):
                check_output(f"/dev/fd/{number}")


@pytest.mark.quick
def test_a_writer_that_would_seek_appends_a_sound_file(tmp_path):
    with open(tmp_path / "z", "ab") as shared, atomic_write(f"/dev/fd/{shared.fileno()}") as file:
        np.savez(file, a=[1, 2], b=[3])
    with np.load(tmp_path / "z") as arrays:
        assert {name: arrays[name].tolist() for name in arrays} == {"a": [1, 2], "b": [3]}


@pytest.mark.parametrize("mode", [0o600, 0o666, 0o444, 0o750])
def test_a_replaced_file_keeps_its_permissions(tmp_path, mode):
    (path := tmp_path / "m").write_bytes(b"old")
    (link := tmp_path / "link").symlink_to(path)
    owners = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), max(os.getgroups(), default=-1))
    os.chown(path, *owners)
    path.chmod(mode)
    os.utime(path, (0, 0))
    old = path.stat()
    with atomic_write(link) as file:
        assert not Path(file.name).parent.stat().st_mode & 0o077
    new = path.stat()
    assert (new.st_mode, new.st_uid, new.st_gid) == (old.st_mode, old.st_uid, old.st_gid)
    assert (new.st_size, new.st_mtime > 0, link.is_symlink()) == (0, True, True)


@pytest.mark.parametrize(
    ("source", "old", "expected"),
    [
        (0o600, None, 0o600),
        (0o400, 0o644, 0o600),
        (0o640, None, 0o660),
        (0o640, 0o600, 0o600),
        (0o444, None, 0o666),
        (0o644, 0o640, 0o640),
    ],
)
def test_an_output_is_no_more_readable_than_its_inputs(tmp_path, open_umask, source, old, expected):
    (tmp_path / "in").touch(source)
    if old:
        (tmp_path / "out").touch(old)
    with derived_from(os.devnull, None, tmp_path / "in"), atomic_write(tmp_path / "out") as file:
        assert not Path(file.name).parent.stat().st_mode & 0o077
    assert stat.S_IMODE((tmp_path / "out").stat().st_mode) == expected
    write(tmp_path / "later", b"")
    assert stat.S_IMODE((tmp_path / "later").stat().st_mode) == 0o666


def test_copies_of_a_private_model_are_private(cli, tmp_path, open_umask):
    (folder := tmp_path / "ensemble").mkdir(0o700)
    (model := saved(random_model(), folder / "default.rbm")).chmod(0o600)
    write_members(folder, ["default"])
    (out := tmp_path / "out").mkdir()
    cli("quantize", model, "-o", out / "small")
    cli("quantize", folder, "-o", out / "folder")
    cli("export", model, "--npz", out / "npz", "--rows", out / "rows", "--word2vec", out / "vec")
    private = {path.name for path in out.rglob("*") if not path.stat().st_mode & 0o077}
    assert private == {"small", "folder", "default.rbm", "ensemble.json", "npz", "rows", "vec"}


def test_what_is_made_from_private_text_is_private(cli, model_path, tmp_path, open_umask):
    (text := write_lines(tmp_path / "text", toy_sentences(50))).chmod(0o600)
    (out := tmp_path / "out").mkdir()
    cli("train", text, "-o", out / "model", "--classes", 0, *SMALL_FLAGS)
    cli("classes", text, "-o", out / "classes", "--classes", 3)
    cli("filter", model_path, text, "--keep", 0.5, "-o", out / "kept")
    cli("export", model_path, "--npz", out / "public")
    private = {path.name for path in out.iterdir() if not path.stat().st_mode & 0o077}
    assert private == {"model", "classes", "kept"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stopped_command_leaves_only_the_old_file(model_path, tmp_path, number):
    (path := tmp_path / "list").write_bytes(b"old")
    arguments = "nbest", "add", "-", "--model", model_path, "--format", "moses", "-o", path
    with started(*arguments, inside=["env", "--default-signal"], stdin=subprocess.PIPE) as process:
        os.write(process.stdin.fileno(), b"0 ||| a man ||| lm= 1 ||| 1\n" * 3000)
        wait_until(lambda: list(tmp_path.glob(".*/*")))
        process.send_signal(number)
        assert process.wait() == 128 + number
    assert (os.listdir(tmp_path), path.read_bytes()) == (["list"], b"old")


def test_a_write_clears_up_after_killed_writers_and_spares_live_ones(tmp_path):
    path = tmp_path / "m[1]*"
    with writing(path, "killed") as killed:
        killed.kill()
    os.utime(next(tmp_path.glob(".*/*")), (0, 0))
    with writing(path, "live") as live:
        write(path, b"quick")
        assert path.read_bytes() == b"quick"
    assert (live.returncode, path.read_bytes()) == (0, b"live")
    assert os.listdir(tmp_path) == [path.name]


def test_racing_writers_all_succeed(tmp_path):
    contents = [bytes([number]) * 1000 for number in range(8)] * 40
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, [tmp_path / "m"] * len(contents), contents))
    assert os.listdir(tmp_path) == ["m"]
    assert (tmp_path / "m").read_bytes() in contents
