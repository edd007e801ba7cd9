"""numba's cache, as separate processes use it."""

import os
import shutil
import subprocess
import sys
import time

import pytest

from rbmlm.kernels.compiler.disk_cache import kernel_folder, source_version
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


def test_a_stored_kernel_loads_without_numbas_compiler(probe, monkeypatch):
    probe()
    check = "import sys; assert 'numba.np.arraymath' not in sys.modules"
    monkeypatch.setitem(globals(), "PROBE", PROBE + check)
    assert probe() == (14, False)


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


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """Compile nothing, but store a file as numba would. Return the folder that it went to."""
    monkeypatch.setenv("RBMLM_KERNEL_DIR", str(tmp_path / "kernels"))
    monkeypatch.setenv("RBMLM_CACHE_DIR", str(tmp_path / "cache"))

    def use():
        with kernel_folder("rbmlm", "variant") as folder:
            (folder / "code.nbc").touch()
            return folder.resolve().relative_to(tmp_path).parts

    return use


@pytest.mark.parametrize("part", ["kernels", "kernels/*", "kernels/*/*", "kernels/*/*/*.nbc"])
def test_a_folder_that_others_can_write_to_is_not_used(folders, tmp_path, caplog, part):
    assert folders()[0] == "kernels"
    (path,) = tmp_path.glob(part)
    path.chmod(path.stat().st_mode | 0o020)
    assert [folders()[0], folders()[0]] == ["cache", "cache"]
    assert caplog.text.count("other users can write") == 1


def test_code_that_another_user_could_have_written_is_not_loaded(probe, tmp_path):
    probe()
    next(tmp_path.glob("kernels/*/*/*.nbc")).chmod(0o666)
    assert probe() == (14, True)


def test_another_users_code_is_not_used(folders, tmp_path):
    if os.geteuid():
        pytest.skip("needs root, to give a file to another user")
    folders()
    os.chown(next(tmp_path.glob("kernels/*/*/*.nbc")), 1234, -1)
    assert folders()[0] == "cache"


def test_others_can_only_read_kernels_whatever_the_umask(folders, tmp_path, open_umask):
    assert folders() == folders()
    modes = {path.stat().st_mode & 0o777 for path in (tmp_path / "kernels").rglob("*")}
    assert modes == {0o755, 0o644}


def test_a_shared_cache_folder_keeps_each_users_kernels(folders, tmp_path):
    for name in ("kernels", "cache"):
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(0o777)
    assert folders()[:3] == ("cache", f"user-{os.geteuid()}", "kernels")


def test_prune_removes_only_the_old_kernels_of_other_versions(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("RBMLM_KERNEL_DIR", str(tmp_path))
    current, recent, old = source_version("rbmlm"), f"rbmlm-{'0' * 16}", f"rbmlm-{'1' * 16}"
    for name in (current, recent, old, "rbmlm-notes"):
        (tmp_path / name / "variant").mkdir(parents=True)
    for path in set(tmp_path.iterdir()) - {tmp_path / recent}:
        os.utime(path, (time.time() - 8 * 86_400,) * 2)
    assert cli("cache").out.count("old kernels") == 2
    assert cli("cache", "--prune").out.count("removed") == 1
    assert {path.name for path in tmp_path.iterdir()} == {current, recent, "rbmlm-notes"}


def test_a_disabled_compiler_gets_a_clear_message(model_path, corpus, tmp_path):
    for arguments in (["score", model_path, corpus], ["train", corpus, "-o", tmp_path / "m"]):
        result = run(*arguments, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, text=True)
        assert result.returncode == 1
        assert result.stderr.startswith("rbmlm: error: NUMBA_DISABLE_JIT is set")
