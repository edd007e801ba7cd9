"""Extend decoder states by phrases."""

from rbmlm.arrays import Doubles, Ints
from rbmlm.kernels.compiler.jit import inlined, kernel
from rbmlm.kernels.rows import Tables
from rbmlm.kernels.scoring import sum_windows
from rbmlm.limits import BOS, EOS


@inlined
def _look_ahead(tables: Tables, state: Ints, mean_ids: Ints, scratch: Ints) -> float:
    """Score the windows that start in a state, with mean words after it."""
    factors = len(mean_ids)
    if state[len(state) - factors] in (BOS, EOS):  # no look-ahead at a sentence's edges
        return 0.0
    for at in range(len(state)):
        scratch[at], scratch[len(state) + at] = state[at], mean_ids[at % factors]
    return sum_windows(tables, scratch, 0, tables.order - 1, factors)


@kernel
def extend_states(
    tables: Tables,
    states: Ints,
    ids: Ints,
    lengths: Ints,
    mean_ids: Ints,
    lookahead: bool,
    scratch: Ints,
    scores: Doubles,
) -> None:
    """Write the score that each phrase adds, and move its state on in place."""
    factors, read = len(mean_ids), 0
    lookahead = lookahead and not tables.formula.is_conditional()
    for number, state in enumerate(states):
        size = lengths[number] * factors
        refund = _look_ahead(tables, state, mean_ids, scratch) if lookahead else 0.0
        for at in range(len(state) + size):
            scratch[at] = state[at] if at < len(state) else ids[read + at - len(state)]
        read += size
        scores[number] = sum_windows(tables, scratch, 0, lengths[number], factors)
        for at in range(len(state)):
            state[at] = scratch[size + at]
        if lookahead:
            scores[number] += _look_ahead(tables, state, mean_ids, scratch) - refund
