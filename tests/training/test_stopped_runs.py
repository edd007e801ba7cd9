"""No run throws away an earlier run's work unasked."""

import os
import shutil

import pytest

from rbmlm import InputError
from rbmlm_training import train, train_ensemble
from rbmlm_training.loop import fitting
from support import NOUNS, SMALL, SMALL_FLAGS, toy_sentences, write_lines


def snapshot(folder):
    files = filter(os.path.isfile, folder.rglob("*"))
    return {path.relative_to(folder): path.read_bytes() for path in files}


@pytest.fixture
def text(tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("text") / "text", toy_sentences(200))


@pytest.fixture
def stop(monkeypatch):
    """Run a trainer until `owner.name` has been called on a file whose name starts with `part`."""

    def run(trainer, *arguments, after=(fitting, "write_checkpoint", ""), **settings):
        owner, name, part = after
        real = getattr(owner, name)

        def call_and_stop(path, *others):
            real(path, *others)
            if path.name.startswith(part):
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(owner, name, call_and_stop)
            with pytest.raises(KeyboardInterrupt):
                trainer(*arguments, **SMALL, **settings)

    return run


@pytest.mark.parametrize("flags", [[], ["--hidden", 8], ["--units", "char"]], ids=str)
@pytest.mark.parametrize("is_ensemble", [False, True])
def test_a_new_run_leaves_a_stopped_one_alone(cli, stop, text, tmp_path, is_ensemble, flags):
    output, command = tmp_path / "m", ["train", text, "-o", tmp_path / "m", *SMALL_FLAGS]
    if is_ensemble:
        stop(train_ensemble, text, output, after=(fitting, "write_checkpoint", "forward"))
        assert (output / "unfinished/backward.rbm").exists()
        command, work = [*command, "--ensemble"], output / "unfinished"
    else:
        stop(train, text, output)
        work = tmp_path / "m.checkpoint"
    before = snapshot(tmp_path)
    error = cli(*command, *flags, status=1).err
    assert f"{work}: " in error
    assert "--resume" in error
    assert "delete" in error
    assert snapshot(tmp_path) == before
    shutil.rmtree(work) if is_ensemble else work.unlink()
    cli(*command, *flags)


@pytest.mark.parametrize("trainer", [train, train_ensemble])
@pytest.mark.parametrize(("name", "flag"), [("vocab", "--vocab"), ("class_files", "--class-file")])
def test_resuming_needs_the_same_word_files(stop, text, tmp_path, trainer, name, flag):
    def given(words):
        path = write_lines(text.with_name("words"), [f"{word} {len(word)}" for word in words])
        return {name: path if name == "vocab" else [path]}

    stop(trainer, text, tmp_path / "m", **given(NOUNS))
    before = snapshot(tmp_path)
    for changed in ({}, given(NOUNS[1:])):
        with pytest.raises(InputError, match=f"{flag} cannot change"):
            trainer(text, tmp_path / "m", resume=True, **changed)
    assert snapshot(tmp_path) == before
    trainer(text, tmp_path / "m", resume=True, threads=1, **given(NOUNS))


def test_members_that_were_moved_up_are_not_trained_again(stop, text, tmp_path, monkeypatch):
    train_ensemble(text, tmp_path / "whole", **SMALL)
    stop(train_ensemble, text, tmp_path / "m", after=(os, "replace", "forward.rbm"))
    assert (tmp_path / "m/forward.rbm").exists()
    monkeypatch.setattr(fitting.Run, "learn", None)
    train_ensemble(text, tmp_path / "m", resume=True)
    assert snapshot(tmp_path / "m") == snapshot(tmp_path / "whole")


@pytest.mark.parametrize("flags", [[], ["--resume"]], ids=str)
@pytest.mark.parametrize("name", ["forward.rbm", "unfinished/forward.rbm", "unfinished/notes"])
def test_an_ensemble_leaves_other_files_in_its_folder_alone(cli, text, tmp_path, name, flags):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    error = cli("train", text, "--ensemble", "-o", tmp_path, *flags, status=1).err
    assert str(tmp_path / name.partition("/")[0]) in error
    assert list(snapshot(tmp_path).values()) == [b"mine"]
