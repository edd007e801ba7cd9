import re
from types import SimpleNamespace

from rbmlm_training.loop import forecast
from support import SMALL_FLAGS, toy_sentences, write_lines


def forecasts(monkeypatch, tokens):
    """Report 1,000 tokens a second, after a first report that took a minute to compile."""
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(forecast, "time", clock)
    counter, said = forecast.Forecast(tokens, forecast.Needs(2e9, 35e8)), {}
    for now in range(60, 80):
        if message := counter.advance(1000):
            said[now] = message
    return said


def test_a_long_run_is_forecast_once_from_its_rate(monkeypatch):
    expected = "training needs about 10 minutes more, 2.0 GB of memory and up to 3.5 GB of disk"
    assert forecasts(monkeypatch, 606_000) == {65: expected}


def test_a_short_run_is_not_forecast(monkeypatch):
    assert forecasts(monkeypatch, 30_000) == {}


def test_the_command_shows_the_forecast(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(forecast, "TIMED_SECONDS", 0)
    monkeypatch.setattr(forecast, "LONG_SECONDS", 0)
    corpus = write_lines(tmp_path / "c", toy_sentences(300))
    shown = cli("train", corpus, "-o", tmp_path / "m", *SMALL_FLAGS).err
    assert len(re.findall(r"needs about \d+ seconds more, 0.3 GB of memory", shown)) == 1
