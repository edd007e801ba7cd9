import gc
import os
import shutil
import signal
import stat
import subprocess
import sys
import time

import lmdb
import pytest

import rbmlm
from rbmlm.storage.cache_folder import cache_path
from rbmlm.storage.lmdb_file import write_arrays
from rbmlm.storage.model_file import read_info
from rbmlm.storage.pruning import list_caches
from rbmlm.tables.building import fold
from support import ngram_scores, random_model, run, saved

SENTENCE = "a cat b café"
# Loads a model, noting each build, and perhaps dying as the cache is about to be published.
LOADER = """
import os, signal, sys, time, rbmlm
from rbmlm.storage import cache_folder
write = cache_folder.write_arrays
def noted(*arguments):
    print("built", flush=True)
    time.sleep(0.5)
    write(*arguments)
    if sys.argv[3] == "die":
        arguments[0].truncate(5000)
        os.kill(os.getpid(), signal.SIGKILL)
cache_folder.write_arrays = noted
print(rbmlm.load(sys.argv[1], sys.argv[2]).score(sys.argv[4]))
"""


@pytest.fixture
def path(tmp_path):
    return saved(random_model(), tmp_path / "m.rbm")


@pytest.fixture
def expected():
    return pytest.approx(ngram_scores(random_model(), SENTENCE).sum(), abs=1e-4)


def loader(path, folder, fate="live"):
    return subprocess.Popen(
        [sys.executable, "-c", LOADER, path, folder, fate, SENTENCE],
        stdout=subprocess.PIPE,
        text=True,
    )


@pytest.mark.quick
def test_rows_are_read_in_place_and_outlive_their_scorer(path, tmp_path, expected):
    first, second = rbmlm.load(path, tmp_path), rbmlm.load(path, tmp_path)
    rows = first.engine.folded.tables.rows
    assert rows.ctypes.data == second.engine.folded.tables.rows.ctypes.data
    assert rows.ctypes.data % 64 == 0
    assert second.score(SENTENCE) == expected
    total = rows.sum()
    del first, second
    gc.collect()
    assert rows.sum() == total


@pytest.mark.quick
def test_arrays_beyond_the_limit_of_an_lmdb_value(path, tmp_path, expected, monkeypatch):
    monkeypatch.setattr("rbmlm.storage.lmdb_file._MAX_VALUE", 500)
    rbmlm.load(path, tmp_path / "c")
    gc.collect()  # LMDB lets a process open a file only once
    (cache,) = tmp_path.glob("c/*.lmdb")
    with lmdb.open(str(cache), subdir=False, readonly=True, lock=False) as environment:
        assert environment.begin().get(b"rows") is None
    assert rbmlm.load(path, tmp_path / "c").score(SENTENCE) == expected


@pytest.mark.quick
def test_processes_that_start_together_build_once(path, tmp_path, expected):
    outputs = [
        process.communicate()[0].split()
        for process in [loader(path, tmp_path / "c") for _ in range(3)]
    ]
    assert sum(output.count("built") for output in outputs) == 1
    assert [float(output[-1]) for output in outputs] == [expected] * 3


def test_a_kill_during_the_build(path, tmp_path, expected):
    with loader(path, tmp_path / "c", "die") as process:
        assert process.wait() == -signal.SIGKILL
    assert rbmlm.load(path, tmp_path / "c").score(SENTENCE) == expected
    assert sorted(file.suffix for file in (tmp_path / "c").iterdir()) == [".lmdb", ".lock"]


def test_a_truncated_or_altered_cache_is_rebuilt(path, tmp_path, expected):
    rbmlm.load(path, tmp_path)
    (cache,) = tmp_path.glob("*.lmdb")
    whole = cache.read_bytes()
    for at in [0, 16, 4096 + 10, 8192 + 12, len(whole) - 1, *range(1, len(whole), len(whole) // 8)]:
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            cache.unlink()
            cache.write_bytes(damaged)
            cache.chmod(0o400)
            assert rbmlm.load(path, tmp_path).score(SENTENCE) == expected
            assert cache.read_bytes() != damaged


def test_a_changed_model_never_gets_the_old_cache(path, tmp_path):
    old = rbmlm.load(path, tmp_path)
    (old_cache,) = tmp_path.glob("*.lmdb")
    changed = random_model(seed=1)
    new_hash = rbmlm.write_model(changed, path)
    os.link(old_cache, str(old_cache).replace(old.info.hash, new_hash))
    assert rbmlm.load(path, tmp_path).score(SENTENCE) == pytest.approx(
        ngram_scores(changed, SENTENCE).sum(), abs=1e-4
    )


@pytest.mark.parametrize("mapped", [False, True])
def test_a_cache_that_another_models_was_copied_over(path, tmp_path, expected, mapped):
    rbmlm.load(saved(random_model(seed=1), tmp_path / "other"), tmp_path / "others")
    earlier = [rbmlm.load(path, tmp_path)][:mapped]
    (cache,), (other,) = tmp_path.glob("*.lmdb"), tmp_path.glob("others/*.lmdb")
    cache.chmod(0o644)
    cache.write_bytes(other.read_bytes())
    assert rbmlm.load(path, tmp_path).score(SENTENCE) == expected
    assert [scorer.engine.cache_has_changed() for scorer in earlier] == [True] * mapped


def test_a_caches_use_is_noted_elsewhere_and_old_ones_are_pruned(cli, path, tmp_path):
    rbmlm.load(path, tmp_path)
    (cache,) = tmp_path.glob("*.lmdb")
    for file in (cache, cache.with_suffix(".lock")):
        os.utime(file, (0, 0))
    assert next(list_caches(tmp_path)).idle_days > 1
    rbmlm.load(path, tmp_path)
    assert next(list_caches(tmp_path)).idle_days < 1
    assert cache.stat().st_mtime == 0
    assert "idle 0 days" in cli("cache", "--cache-dir", tmp_path, "--prune").out
    assert "removed" in cli("cache", "--cache-dir", tmp_path, "--prune", "--days", 0).out
    assert os.listdir(tmp_path) == [path.name]


def modes_in(folder):
    return {(file.suffix, stat.S_IMODE(file.stat().st_mode)) for file in folder.rglob("*")}


def cached_hashes(folder):
    return {file.name.split(".")[0] for file in folder.iterdir()}


def test_caches_are_private_whatever_the_umask(path, tmp_path, open_umask, monkeypatch):
    def write_and_look(partial, *arguments):
        write_arrays(partial, *arguments)
        seen.update(modes_in(tmp_path / "new"))

    seen = set()
    monkeypatch.setattr("rbmlm.storage.cache_folder.write_arrays", write_and_look)
    rbmlm.load(path, tmp_path / "new")
    assert seen == {(".partial", 0o400), (".lock", 0o600)}
    assert modes_in(tmp_path / "new") == {(".lmdb", 0o400), (".lock", 0o600)}
    assert stat.S_IMODE((tmp_path / "new").stat().st_mode) == 0o700


@pytest.mark.parametrize("how", ["writable file", "another's file", "shared folder", "link"])
def test_a_cache_that_another_user_could_have_planted_is_not_used(
    path, tmp_path, expected, caplog, how
):
    (folder := tmp_path / "c").mkdir(0o700)
    model_hash = read_info(path).hash
    with (planted := cache_path(folder, model_hash)).open("w+b") as file:
        write_arrays(file, model_hash, fold(random_model(seed=1)))
    assert rbmlm.load(path, folder).score(SENTENCE) != expected  # it would pass every other check
    if how == "another's file":
        if os.geteuid():
            pytest.skip("needs root, to give a file to another user")
        os.chown(planted, 1234, -1)
    elif how == "writable file":
        planted.chmod(0o666)
    else:
        folder.chmod(0o777)
    if how == "link":
        (tmp_path / "open").mkdir()
        (tmp_path / "open").chmod(0o777)
        shutil.copy(planted, tmp_path / "open")
        (folder / f"user-{os.geteuid()}").symlink_to(tmp_path / "open")
    scorers = [rbmlm.load(path, folder) for _ in range(2)]
    assert [each.score(SENTENCE) for each in scorers] == [expected] * 2
    assert ("cannot write a cache" in caplog.text) == (how == "link")


def test_only_the_caches_in_use_and_the_newest_of_each_file_stay(path, tmp_path, expected):
    held = rbmlm.load(path, folder := tmp_path / "c")
    rbmlm.load(gone := saved(random_model(seed=9), tmp_path / "gone"), folder)
    gone.unlink()
    (folder / f"{'0' * 64}.v1.lock").touch()  # of a build that failed
    (folder / f"{'1' * 64}.v1.lmdb").touch()  # in a form that is no longer read
    for seed in range(1, 4):
        newest = rbmlm.write_model(random_model(seed=seed), path)
        make_older(folder)
        rbmlm.load(path, folder)
        assert cached_hashes(folder) == {held.info.hash, newest}
    assert held.score(SENTENCE) == expected


def test_of_many_models_the_last_used_stay(tmp_path, monkeypatch):
    monkeypatch.setattr("rbmlm.storage.pruning.MAX_KEPT_CACHES", 3)
    (folder := tmp_path / "c").mkdir(0o700)
    hashes = [rbmlm.write_model(random_model(seed=n), tmp_path / f"m{n}") for n in range(5)]
    for number in (0, 1, 2, 0, 3, 4):
        make_older(folder)
        rbmlm.load(tmp_path / f"m{number}", folder)
    assert cached_hashes(folder) == {hashes[0], hashes[3], hashes[4]}


def make_older(folder):
    for lock in folder.glob("*.lock"):
        for file in filter(os.path.exists, (lock, lock.with_suffix(".lmdb"))):
            os.utime(file, (file.stat().st_mtime - 60,) * 2)


def test_other_versions_kernels_go_after_a_month(path, tmp_path):
    (kernels := tmp_path / "kernels").mkdir(0o700)
    for digit, days in (("0", 29), ("1", 31)):
        (folder := kernels / f"rbmlm-{digit * 16}").mkdir()
        os.utime(folder, (time.time() - days * 86_400,) * 2)
    rbmlm.load(path, tmp_path)
    assert os.listdir(kernels) == [f"rbmlm-{'0' * 16}"]


def test_a_folder_that_cannot_be_written(path, expected, caplog):
    assert rbmlm.load(path, path / "not-a-folder").score(SENTENCE) == expected
    assert "cannot write a cache" in caplog.text


def test_a_full_disk(path, tmp_path, expected):
    limited = ["sh", "-c", 'ulimit -f 200 && exec "$@"', "sh"]  # blocks of 512 bytes
    arguments = "score", path, "--cache-dir", tmp_path / "c"
    result = run(*arguments, input=SENTENCE.encode(), inside=limited)
    assert float(result.stdout) == expected
    assert b"cannot write a cache" in result.stderr
    assert not os.listdir(tmp_path / "c")
