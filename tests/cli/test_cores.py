"""Large input is scored by several processes, with the output that one gives."""

import gc
import os
import subprocess
import sys
import time

import pytest

from rbmlm import workers
from support import toy_sentences, write_lines

LINES = toy_sentences(30_000, seed=3)


class SharingOnceStarted(workers._Sharing):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._started.result()


@pytest.fixture
def processes(monkeypatch):
    """Hand a job over after its first item. Return the list of the pools' sizes."""
    sizes, hand_over = [], workers.map_in_processes
    monkeypatch.setattr(workers, "SERIAL_SECONDS", 0)
    monkeypatch.setattr(workers, "_QUEUED", 1000)
    monkeypatch.setattr(workers, "_Sharing", SharingOnceStarted)
    monkeypatch.setattr(
        workers,
        "map_in_processes",
        lambda *given, **more: sizes.append(given[2]) or hand_over(*given, **more),
    )
    return sizes


@pytest.mark.parametrize("command", ["score", "filter", "nbest"])
def test_the_output_is_that_of_one_core(cli, model_path, tmp_path, processes, command):
    text = write_lines(tmp_path / "text", LINES)
    hypotheses = (f"{n // 10} ||| {line} ||| lm= 1 ||| 0" for n, line in enumerate(LINES))
    arguments = {
        "score": ["score", model_path, text],
        "filter": ["filter", model_path, text, "--keep", 0.3],
        "nbest": [
            "nbest",
            "add",
            write_lines(tmp_path / "list", hypotheses),
            "--model",
            model_path,
        ],
    }[command]
    alone = cli(*arguments, "--threads", 1).out
    assert not processes
    assert cli(*arguments, "--threads", 2).out == alone
    assert processes == [2]


def test_a_workers_error_names_the_line(cli, model_path, tmp_path, processes):
    records = write_lines(tmp_path / "records", ['{"text": "a man"}'] * 5000 + ["{"])
    arguments = "filter", model_path, records, "--field", "text", "--keep", 0.5, "--threads", 2
    assert f"{records}, line 5001: is not JSON" in cli(*arguments, status=1).err
    assert processes == [2]


def test_this_process_works_while_the_others_are_busy(monkeypatch, tmp_path):
    monkeypatch.setattr(workers, "_Sharing", SharingOnceStarted)
    last = workers._QUEUED + 1

    def job(number):  # the worker is held until the last item is done
        if number == last:
            (tmp_path / "done").touch()
        while number == 0 and not (tmp_path / "done").exists():
            time.sleep(0.01)
        return number, os.getpid()

    results = workers.map_in_processes(job, range(last + 1), 2, helps=True)
    here = [(number, process == os.getpid()) for number, process in results]
    assert here == [(number, number >= workers._QUEUED) for number in range(last + 1)]


def test_workers_are_not_searched_for_leaks():
    def full_collections(seconds):
        gc.disable()
        time.sleep(seconds)
        return gc.get_stats()[2]["collections"]

    counts = list(workers.map_in_processes(full_collections, [0, 1.1, 0], 1))
    assert counts[1] == counts[2]


@pytest.mark.parametrize(("flags", "has_bar"), [([], True), (["--quiet"], False)])
def test_a_terminal_gets_a_progress_bar(cli, model_path, corpus, monkeypatch, flags, has_bar):
    monkeypatch.setattr("rbmlm.progress._DELAY_SECONDS", 0)
    assert not cli("score", model_path, corpus).err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert ("0%|" in cli("score", model_path, corpus, *flags).err) == has_bar


def test_workers_die_with_their_parent():
    script = """if True:
        import time
        from rbmlm.workers import map_in_processes
        list(map_in_processes(lambda _: print("working", flush=True) or time.sleep(900), [0, 1], 2))
    """
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        try:
            assert parent.stdout.readline().startswith(b"working")
        finally:
            parent.kill()
        parent.communicate(timeout=300)  # the pipe ends only when the last worker has
