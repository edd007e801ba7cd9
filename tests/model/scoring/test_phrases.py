"""What `score` says of phrases with no padding, and what it sends to a terminal."""

import json
import os
import pty

import pytest

from support import run, started, write_lines


def test_a_phrase_too_short_for_a_window_gets_its_estimate(scorer, client):
    phrases = ["a man", "a man sees", "", "xq zz", "dog"]
    expected = scorer.decoder().estimate(phrases)
    expected[1] = scorer.score_ngrams(["a man sees"])[0]
    assert expected[3] < min(expected[0], expected[4])
    for each in (scorer, client):
        assert each.score_batch(phrases, False, False) == pytest.approx(expected)
        assert [each.score(text, False, False) for text in phrases] == pytest.approx(expected)
        parts = [each.full_scores(text, False, False) for text in phrases]
        assert [sum(score for score, _ in part) for part in parts] == pytest.approx(expected)


def test_the_command_gives_the_estimate_to_the_last_word(cli, model_path, scorer, tmp_path):
    text = write_lines(tmp_path / "short", ["a man", "a man sees"])
    result = cli("score", model_path, text, "--no-bos", "--no-eos", "--words", "--json")
    short, full = map(json.loads, result.lines)
    estimate = pytest.approx(scorer.decoder().estimate(["a man"])[0], abs=1e-5)
    assert (short["score"], short["word_scores"]) == (estimate, [0, estimate])
    assert full["word_scores"] == [0, 0, full["score"]]
    assert not result.err


@pytest.mark.parametrize("flags", [["--words"], ["--words", "--json"]])
def test_control_characters_reach_a_pipe_but_no_terminal(model_path, tmp_path, flags):
    text = write_lines(tmp_path / "text", ["a \x1b[2; \x9b31m man"])
    assert "\x9b31m".encode() in run("score", model_path, text, *flags).stdout
    screen, terminal = pty.openpty()
    with started("score", model_path, text, *flags, stdout=terminal) as process:
        assert process.wait() == 0
    shown = os.read(screen, 4096).decode()
    os.close(screen), os.close(terminal)
    assert "[2;" in shown
    assert "\x1b[2;" not in shown
    assert "\x9b" not in shown
