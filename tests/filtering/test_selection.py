"""The cut over several files of scores, against a stable sort."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rbmlm_filtering import selection
from rbmlm_filtering.selection import BITS, LOG_PERPLEXITY, ROW, Cut, Selection

SCORES = st.floats(-1e9, 1e9, width=32) | st.sampled_from([1.0, -0.0, 0.0, np.nan, np.inf])
ROWS = st.tuples(SCORES, st.sampled_from([-9.0, 0.5, 3.0]), st.integers(0, 2))


@given(
    st.lists(st.lists(ROWS, max_size=12), min_size=1, max_size=4),
    st.floats(0.01, 1),
    st.sampled_from([Cut(), Cut(max_bits=0.5), Cut(BITS, 7, (-5, 1)), Cut(LOG_PERPLEXITY)]),
)
def test_each_groups_best_within_the_limits(shards, share, limits):
    shards = [np.array(each, ROW) for each in shards]
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(selection, "_RUN_ROWS", 7)
        paths = [Path(folder, str(number)) for number in range(len(shards))]
        for path, rows in zip(paths, shards, strict=True):
            rows.tofile(path)
        cuts = Selection(paths, 3).cuts(Selection(paths, 3).best(share, limits))
        kept = np.concatenate([cut.apply(each)[0] for cut, each in zip(cuts, shards, strict=True)])
    rows, (low, high), expected = np.concatenate(shards), limits.log_perplexities, []
    for group in range(3):
        own = [at for at, row in enumerate(rows) if row[2] == group and np.isfinite(row[0])]
        within = [at for at in own if rows[at][0] <= limits.max_bits and low <= rows[at][1] <= high]
        within.sort(key=lambda at: rows[at][limits.measure])
        expected += within[: max(1, round(share * len(own)))]
    assert np.flatnonzero(kept).tolist() == sorted(expected)
