"""Compile or load the kernels that a server needs, before any call waits for them."""

import numpy as np

from rbmlm.limits import MAX_ORDER, MIN_ORDER, RESERVED_WORDS
from rbmlm.model import WORDS, Model, SubBlock
from rbmlm.tables.folded_model import FoldedModel


def warm_up(folded: FoldedModel) -> None:
    """Run each kernel once."""
    ids, lengths, _ = folded.encode(b"word\n")
    folded.score(ids, lengths, True, True, False)
    folded.estimate(ids, lengths)


def compile_ahead() -> None:
    """Compile for this CPU, and for unfactored models of every order."""
    words = len(RESERVED_WORDS)
    for order in range(MIN_ORDER, MAX_ORDER + 1):
        biases = np.zeros((words, order), np.float32)
        block = SubBlock(WORDS, 0, np.arange(words, dtype=np.int32), biases[..., None], biases)
        offsets, counts = [np.zeros((words, order))], [np.ones(words, np.int64)]
        model = Model(
            order, [list(RESERVED_WORDS)], [block], np.zeros(1, np.float32), offsets, counts
        )
        warm_up(FoldedModel.from_model(model))
