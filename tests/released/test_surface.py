"""Every name, parameter and flag of each release still exists, and takes what it took."""

import importlib
import json
import pickle
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import rbmlm
from rbmlm.compat.aliases import ALIASES
from rbmlm_cli.main import build_parser
from released.surface import flags, parameters

RELEASED = [
    json.loads(line)
    for snapshot in Path(__file__).parent.glob("*.jsonl")
    for line in snapshot.read_text().splitlines()
]


def takes_the_same_calls(before, now):
    by_position = [each for each in before if each[1].startswith("POSITIONAL")]
    defaults = {name: default for name, _, default in now}
    known = {name for name, _, _ in before}
    return (
        [each[:2] for each in now[: len(by_position)]] == [each[:2] for each in by_position]
        and all(name in defaults and old in (None, defaults[name]) for name, _, old in before)
        and all(name in known or new or kind.startswith("VAR") for name, kind, new in now)
    )


@pytest.mark.quick
def test_names_and_parameters():
    names = [(name, before) for name, before in RELEASED if ":" in name]
    assert len(names) > 600
    for name, before in names:
        value = pkgutil.resolve_name(name)
        assert before is None or takes_the_same_calls(before, parameters(value)), name


@pytest.mark.parametrize(
    "changed", [lambda b, a=1: 0, lambda a: 0, lambda a, b=2: 0, lambda a, b=1, *, c: 0]
)
def test_the_comparison_notices_a_break(changed):
    before = parameters(lambda a, b=1: 0)
    assert takes_the_same_calls(before, parameters(lambda a, b=1, c=2: 0))
    assert not takes_the_same_calls(before, parameters(changed))


def test_flags():
    current = dict(flags(build_parser()))
    for name, before in RELEASED:
        if ":" not in name:
            now = current[name]
            assert set(before["choices"] or ()) <= set(now["choices"] or ()), name
            assert before | {"choices": now["choices"]} == now, name


def test_an_old_path_is_the_very_module_that_took_its_place():
    for old, new in ALIASES.items():
        if ":" not in old:
            assert importlib.import_module(old) is importlib.import_module(new)


@pytest.mark.parametrize(
    "code",
    [
        "import rbmlm.modelfile; rbmlm.modelfile.read_info",
        "from rbmlm import export; export.export_npz",
        "import rbmlm; rbmlm.interface.window_counts",
        "from rbmlm.interface import *; as_whole_numbers",
        "from rbmlm_training import objectives; objectives.Recipe",
    ],
)
@pytest.mark.quick
def test_each_form_of_import_as_a_programs_first(code):
    assert subprocess.call([sys.executable, "-c", code]) == 0


def test_a_scorer_that_was_pickled_under_its_old_path(scorer):
    pickled = pickle.dumps(scorer, 0).replace(b"rbmlm.scoring.local_scorer", b"rbmlm.scorer")
    assert b"rbmlm.scorer\n" in pickled
    assert pickle.loads(pickled).score("a man") == scorer.score("a man")


def test_the_retired_lazy_exports_still_work():
    lazy = importlib.import_module("rbmlm.lazy").lazy_exports("rbmlm", {"model": ["Model"]})
    assert lazy("Model") is rbmlm.Model
