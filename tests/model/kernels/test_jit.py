"""numba's cache, as separate processes use it."""

import os
import shutil
import subprocess
import sys
import time

import pytest

from rbmlm.kernels.compiler.disk_cache import source_version
from support import needs, run

CALLER = """
from rbmlm.kernels.compiler.jit import kernel
from rbmlm_probe.deep.callee import factor

@kernel
def scaled(x):
    return x * factor()
"""
CALLEE = """
from rbmlm.kernels.compiler.jit import inlined

@inlined
def factor():
    return {}
"""
PROBE = """
import numba.core.event, rbmlm_probe
with numba.core.event.install_recorder("numba:compile") as compiled:
    print(rbmlm_probe.scaled(7), bool(compiled.buffer))
"""
# Runs a command with a folder mounted read-only, which unlike permissions also stops root.
READ_ONLY = ["unshare", "-rm", "sh", "-c", 'mount -o bind,ro "$0" "$0" && exec "$@"']


@pytest.fixture
def probe(tmp_path):
    """Run a kernel whose callee is in a sub-folder. Return the result, and whether it compiled."""
    (tmp_path / "rbmlm_probe/deep").mkdir(parents=True)
    (tmp_path / "rbmlm_probe/__init__.py").write_text(CALLER)

    def call(factor=2, inside=(), cache="cache"):
        (tmp_path / "rbmlm_probe/deep/callee.py").write_text(CALLEE.format(factor))
        folders = {"RBMLM_KERNEL_DIR": tmp_path / "kernels", "RBMLM_CACHE_DIR": tmp_path / cache}
        result, compiled = subprocess.check_output(
            [*inside, sys.executable, "-Bc", PROBE], cwd=tmp_path, env=os.environ | folders
        ).split()
        return int(result), compiled == b"True"

    return call


@pytest.mark.quick
def test_kernels_are_kept_until_any_source_changes(probe):
    assert [probe(), probe(), probe(factor=3)] == [(14, True), (14, False), (21, True)]


def test_a_damaged_kernel_is_compiled_again(probe, tmp_path):
    probe()
    (stored,) = (tmp_path / "kernels").rglob("*.nbc")
    stored.write_bytes(stored.read_bytes()[:-100])
    assert [probe(), probe(), probe()] == [(14, True), (14, True), (14, False)]


@pytest.mark.quick
def test_a_read_only_root(probe, tmp_path):
    inside = [*READ_ONLY, tmp_path]
    allowed = shutil.which("unshare") and not subprocess.call([*inside, "true"])
    needs(allowed, "permission to mount a folder, with unshare")
    probe()
    assert probe(inside=inside) == (14, False)
    assert probe(factor=3, inside=inside) == (21, True)
    inside[-1] = tmp_path / "kernels"
    assert [probe(factor=3, inside=inside) for _ in range(2)] == [(21, True), (21, False)]


@pytest.mark.parametrize("part", ["kernels", "kernels/*", "kernels/*/*", "kernels/*/*/*.nbc"])
def test_code_that_another_user_could_have_written_is_not_loaded(probe, tmp_path, capfd, part):
    probe()
    (path,) = tmp_path.glob(part)
    path.chmod(path.stat().st_mode | 0o020)
    assert probe() == (14, True)
    assert capfd.readouterr().err.count("other users can write") == 1
    assert list(tmp_path.glob("cache/kernels/*/*/*.nbc"))


def test_another_users_code_is_not_loaded(probe, tmp_path):
    if os.geteuid():
        pytest.skip("needs root, to give a file to another user")
    probe()
    os.chown(next(tmp_path.glob("kernels/*/*/*.nbi")), 1234, -1)
    assert probe() == (14, True)


def test_others_can_only_read_kernels_whatever_the_umask(probe, tmp_path, open_umask):
    assert [probe(), probe()] == [(14, True), (14, False)]
    modes = {path.stat().st_mode & 0o777 for path in (tmp_path / "kernels").rglob("*")}
    assert modes == {0o755, 0o644}


def test_a_shared_cache_folder_keeps_each_users_kernels(probe, tmp_path):
    for name in ("kernels", "cache"):
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(0o777)
    assert [probe(), probe()] == [(14, True), (14, False)]
    assert os.listdir(tmp_path / "cache") == [f"user-{os.geteuid()}"]


def test_prune_removes_only_the_old_kernels_of_other_versions(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("RBMLM_KERNEL_DIR", str(tmp_path))
    current, recent, old = source_version("rbmlm"), f"rbmlm-{'0' * 16}", f"rbmlm-{'1' * 16}"
    for name in (current, recent, old, "rbmlm-notes"):
        (tmp_path / name / "variant").mkdir(parents=True)
    (tmp_path / f"rbmlm.kernels.words.index_words-{'2' * 24}").touch()
    for path in set(tmp_path.iterdir()) - {tmp_path / recent}:
        os.utime(path, (time.time() - 8 * 86_400,) * 2)
    assert cli("cache").out.count("old kernels") == 3
    assert cli("cache", "--prune").out.count("removed") == 2
    assert {path.name for path in tmp_path.iterdir()} == {current, recent, "rbmlm-notes"}


def test_a_disabled_compiler_gets_a_clear_message(model_path, corpus, tmp_path):
    for arguments in (["score", model_path, corpus], ["train", corpus, "-o", tmp_path / "m"]):
        result = run(*arguments, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, text=True)
        assert result.returncode == 1
        assert result.stderr.startswith("rbmlm: error: NUMBA_DISABLE_JIT is set")
