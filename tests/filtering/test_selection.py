"""The cut over several files of scores, against a stable sort."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rbmlm_filtering import selection
from rbmlm_filtering.selection import Cut, Selection

SCORES = st.floats(-1e9, 1e9, width=32) | st.sampled_from([1.0, -0.0, 0.0, np.nan, np.inf])


@given(
    st.lists(st.lists(SCORES, max_size=12), min_size=1, max_size=4),
    st.integers(1, 20),
    st.sampled_from([Cut(), Cut(0.5), Cut(-5, 1)]),
)
def test_the_best_within_the_limits(shards, count, limits):
    shards = [np.array(each, np.float32) for each in shards]
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(selection, "_RUN_SCORES", 7)
        paths = [Path(folder, str(number)) for number in range(len(shards))]
        for path, scores in zip(paths, shards, strict=True):
            scores.tofile(path)
        cuts = Selection(paths).cuts(Selection(paths).best(count, limits))
        kept = np.concatenate([cut.apply(each)[0] for cut, each in zip(cuts, shards, strict=True)])
    scores = np.concatenate(shards).tolist()
    within = [at for at, score in enumerate(scores) if limits.low <= score <= limits.high]
    assert np.flatnonzero(kept).tolist() == sorted(sorted(within, key=scores.__getitem__)[:count])
