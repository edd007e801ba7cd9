"""`--ensemble`: its members, its folder, and runs that are stopped."""

import json
import shutil

import pytest

import rbmlm
from rbmlm import InputError, ModelError
from rbmlm_records.opening import RecordReader
from rbmlm_training import train, train_ensemble
from rbmlm_training.data.class_induction import ClassInducer
from rbmlm_training.loop import fitting
from support import SMALL, SMALL_FLAGS, write_lines

QUICK = SMALL | {"classes": [6]}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def spy(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or real(*a, **k))
    return calls


@pytest.mark.parametrize(
    ("member", "settings"),
    [
        ("default", {}),
        ("forward", {"objective": "likelihood"}),
        ("backward", {"objective": "likelihood", "backward": True}),
    ],
)
def test_a_member_is_the_model_that_train_makes(parallel, ensemble, tmp_path, member, settings):
    train(parallel.target, tmp_path / "m", **QUICK, **settings)
    assert (tmp_path / "m").read_bytes() == (ensemble / f"{member}.rbm").read_bytes()


def test_the_text_is_read_and_its_classes_induced_once(cli, parallel, tmp_path, monkeypatch):
    reads, inductions = (
        spy(monkeypatch, RecordReader, "open_text"),
        spy(monkeypatch, ClassInducer, "induce"),
    )
    flags = "--classes", 6, "--edit-weight", 0.5, "--log", tmp_path / "log.jsonl", *SMALL_FLAGS
    assert (
        "no effect"
        not in cli("train", parallel.target, "--ensemble", "-o", tmp_path / "e", *flags).err
    )
    assert len(reads) == len(inductions) == 1
    assert list(rbmlm.load_ensemble(tmp_path / "e")) == ["default", "forward", "backward"]
    assert len(list((tmp_path / "e").iterdir())) == 4
    assert len((tmp_path / "log.forward.jsonl").read_text().splitlines()) == 2


@pytest.mark.parametrize("replacing", [False, True])
def test_a_stopped_run_resumes(parallel, ensemble, tmp_path, monkeypatch, replacing):
    folder, write = tmp_path / "e", fitting.write_checkpoint
    if replacing:
        shutil.copytree(ensemble, folder)

    def stop_in_forward(path, *given):
        write(path, *given)
        if "forward" in path.name:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(fitting, "write_checkpoint", stop_in_forward)
        with pytest.raises(KeyboardInterrupt):
            train_ensemble(parallel.target, folder, source=parallel.source, **QUICK)
    assert contents(folder) == (contents(ensemble) if replacing else {})
    if not replacing:
        with pytest.raises(ModelError, match=r"has not finished.*--resume"):
            rbmlm.load_ensemble(folder)
    with pytest.raises(InputError, match="--hidden cannot change"):
        train_ensemble(parallel.target, folder, source=parallel.source, resume=True, hidden=8)
    with pytest.raises(InputError, match="made from other text"):
        train_ensemble(parallel.target, folder, resume=True)
    written = spy(monkeypatch, fitting, "write_model")
    train_ensemble(parallel.target, folder, source=parallel.source, resume=True, threads=1)
    assert [path.stem for _, path in written] == ["forward", "default"]
    assert contents(folder) == contents(ensemble)
    with pytest.raises(InputError, match="nothing to resume"):
        train_ensemble(parallel.target, folder, source=parallel.source, resume=True)


def test_a_refused_run_leaves_nothing(cli, parallel, tmp_path):
    command, short = (
        ("train", parallel.target, "--ensemble", "-o"),
        write_lines(tmp_path / "s", ["A"]),
    )
    assert "has no partner" in cli(*command, tmp_path / "e", "--source", short, status=1).err
    assert (
        "sets each member's --objective"
        in cli(*command, tmp_path / "e", "--objective", "cd", status=1).err
    )
    assert "is a file" in cli(*command, short, status=1).err
    assert list(tmp_path.iterdir()) == [short]


def test_score_and_info_take_the_folder(cli, ensemble, tmp_path):
    text, source = (
        write_lines(tmp_path / "t", ["a man ."]),
        write_lines(tmp_path / "s", ["A NAM ."]),
    )
    members = rbmlm.load_ensemble(ensemble)
    expected = {name: each.score("a man .", source="A NAM .") for name, each in members.items()}
    command = "score", ensemble, text, "--source", source
    assert cli(*command).lines == ["\t".join(f"{score:.6f}" for score in expected.values())]
    records = json.loads(cli(*command, "--json", "--words").out)
    assert {name: each["score"] for name, each in records.items()} == pytest.approx(
        expected, abs=1e-6
    )
    assert list(json.loads(cli("info", ensemble, "--json").out)) == list(members)
    assert "name one member's file" in cli("eval", ensemble, text, status=1).err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "has no ensemble.json"),
        ("{", "damaged"),
        ('{"version": 1, "members": ["../x"]}', "damaged"),
        ('{"version": 1, "members": ["gone"]}', "gone.rbm: cannot read"),
        ('{"version": 2}', "upgrade rbmlm"),
    ],
)
def test_a_folder_that_is_no_ensemble(tmp_path, content, cause):
    if content:
        (tmp_path / "ensemble.json").write_text(content)
    with pytest.raises(ModelError, match=cause):
        rbmlm.load_ensemble(tmp_path)
