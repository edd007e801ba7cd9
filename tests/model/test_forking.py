"""A child can score, whatever another thread of its parent was doing at the fork."""

import subprocess
import sys

import pytest

import rbmlm
from support import random_model, saved

# A thread loads a model and scores. It stops at the first call of the function that is named, with
# whatever locks it then holds, until the main thread begins to fork.
FORKING = """
import os, signal, sys, threading, rbmlm

path, cache, place = sys.argv[1:]
reached, forking = threading.Event(), threading.Event()
os.register_at_fork(before=forking.set)

def stop_there(frame, event, _):
    if f"{frame.f_globals.get('__name__')}:{frame.f_code.co_name}" == place:
        sys.setprofile(None)
        reached.set()
        forking.wait()

def score():
    return rbmlm.load(path, cache).score("a cat, b")

def first_score():
    sys.setprofile(stop_there)
    try:
        score()
    finally:
        if not reached.is_set():
            os._exit(3)

(thread := threading.Thread(target=first_score)).start()
reached.wait()
if not (child := os.fork()):
    signal.alarm(400)  # a child that hangs must not outlive the test
    print(score(), flush=True)
    os._exit(0)
thread.join()
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@pytest.mark.parametrize(
    ("place", "tokenize"),
    [
        ("rbmlm.scoring.local_scorer:<module>", None),
        ("rbmlm.storage.lmdb_file:write_arrays", None),
        ("rbmlm.storage.lmdb_file:arrays", None),
        ("rbmlm.kernels.compiler.internals:entry_point", None),
        ("rbmlm.kernels.compiler.jit:bind", None),
        ("sacremoses:<module>", "en"),
    ],
)
def test_a_fork_during_another_threads_first_score(tmp_path, place, tokenize):
    model = random_model()
    model.text = rbmlm.TextSettings(tokenize=tokenize)
    path = saved(model, tmp_path / "m")
    expected = rbmlm.load(path).score("a cat, b")
    command = [sys.executable, "-c", FORKING, path, tmp_path / "cache", place]
    assert float(subprocess.check_output(command)) == expected
