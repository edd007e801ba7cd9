"""Each way of storing rows, through the interface alone."""

import numpy as np
import pytest

from rbmlm.kernels.rows import ExpTables, LogTables
from rbmlm.tables import building
from rbmlm.tables.folded_model import FoldedModel
from support import ngram_scores, random_model


@pytest.mark.parametrize("kind", [ExpTables, LogTables])
def test_any_way_gives_the_weights_and_the_scores(monkeypatch, kind):
    monkeypatch.setattr(building, "tables_for", lambda *_: kind)
    model = random_model(3, 17, classes=4)
    folded, weights = FoldedModel.from_model(model), model.folded_weights().reshape(-1, 17)
    assert type(folded.tables) is kind
    np.testing.assert_allclose(folded.tables.decode(np.arange(len(weights))), weights, atol=1e-6)
    ids, lengths, _ = folded.encode(b"a cat zebra b\n")
    scores = folded.score(ids, lengths, True, True, True)[1]
    np.testing.assert_allclose(scores, ngram_scores(model, "a cat zebra b"), atol=1e-4)
