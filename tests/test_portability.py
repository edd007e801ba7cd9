"""Outside the server, nothing needs a call that only POSIX has."""

import subprocess
import sys

# numpy, numba and the standard library have chosen their own calls by the time these go.
WITHOUT_POSIX = """
import concurrent.futures.thread, logging, multiprocessing, os, random, signal, sys, tempfile
import joblib, lmdb, numba, platformdirs, portalocker
for name in "chown fchmod fork getegid geteuid register_at_fork O_NOFOLLOW O_DIRECTORY".split():
    delattr(os, name)
for name in "SIGHUP SIGPIPE SIGURG SIGUSR1".split():
    delattr(signal, name)
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
from rbmlm_cli.main import run
run()
"""


def test_commands_run_without_posix_calls(corpus, model_path, scorer, tmp_path):
    def run(*arguments):
        return subprocess.check_output([sys.executable, "-c", WITHOUT_POSIX, *map(str, arguments)])

    (small := tmp_path / "small").write_text("an older file")
    run("quantize", model_path, "-o", small, "--bits", 16)
    first = float(run("score", small, corpus).split()[0])
    assert abs(first - scorer.score(corpus.read_text().splitlines()[0])) < 0.5
