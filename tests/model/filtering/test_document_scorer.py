"""Perplexities from Python: of a file, a server and a URL."""

import pickle
import shutil

import numpy as np
import pytest

import rbmlm
from rbmlm_client import Client
from rbmlm_server import Server
from support import file_server, likelihood_model, saved


def test_locally_and_from_a_server(documents, model_path):
    texts = [*documents.texts * 200, None, "", "\n", float("nan")]
    expected = pytest.approx([*documents.perplexities * 200, *[np.nan] * 4], 1e-4, nan_ok=True)
    scorer = pickle.loads(pickle.dumps(rbmlm.DocumentScorer(documents.model)))
    assert scorer.perplexities(iter(texts)) == expected
    assert scorer.perplexities([]).tolist() == []
    with Server(documents.model, "127.0.0.1:0") as server, Client(server.address) as client:
        assert rbmlm.DocumentScorer(client).perplexities(texts) == expected
    with pytest.raises(rbmlm.InputError, match="--objective likelihood"):
        rbmlm.DocumentScorer(model_path).perplexities(["a"])
    with pytest.raises(rbmlm.InputError, match="must be text, not int"):
        scorer.perplexities([3])


def test_a_perplexity_never_overflows(tmp_path):
    (model := likelihood_model()).offsets[0][0, -1] = -5000
    assert (
        1e300 < rbmlm.DocumentScorer(saved(model, tmp_path / "m")).perplexities(["x"])[0] < np.inf
    )


@pytest.mark.quick
def test_a_url_is_fetched_once_and_checked(documents, tmp_path, monkeypatch):
    local, served = rbmlm.load(documents.model), tmp_path / "m"
    shutil.copy(documents.model, served)
    monkeypatch.setenv("RBMLM_CACHE_DIR", str(tmp_path / "driver"))
    with file_server(tmp_path) as address:
        remote = rbmlm.load(url := f"{address}/m?signature=s3cret")
        assert remote.score("a cat") == local.score("a cat")
        served.write_bytes(served.read_bytes()[:-9])  # only its start is read again
        assert rbmlm.load(url).path == remote.path
        monkeypatch.setenv("RBMLM_CACHE_DIR", str(tmp_path / "worker"))
        for change, cause in [
            (lambda: None, "truncated or altered"),
            (lambda: saved(likelihood_model(seed=1), served), "not the one that was asked for"),
            (lambda: served.write_text("<html>"), "not an rbmlm model"),
            (served.unlink, "cannot fetch"),
        ]:
            change()
            with pytest.raises(rbmlm.ModelError, match=cause) as error:
                pickle.loads(pickle.dumps(remote))
            assert "s3cret" not in str(error.value)
            assert not list(tmp_path.glob("worker/downloads/*.rbm"))
        shutil.copy(documents.model, served)
        assert pickle.loads(pickle.dumps(remote)).path.is_relative_to(tmp_path / "worker")
    assert rbmlm.load(f"{url}#{local.info.hash}").score("a") == local.score("a")  # with no server
