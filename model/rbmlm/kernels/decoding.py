"""Extend decoder states by phrases."""

from rbmlm.arrays import Bits, Doubles, Ints
from rbmlm.kernels.compiler.jit import inlined, kernel
from rbmlm.kernels.rows import Tables
from rbmlm.kernels.scoring import sum_windows
from rbmlm.limits import BOS, EOS


@inlined
def _is_inside(last_word: int) -> bool:
    return last_word not in (BOS, EOS)


@inlined
def _score_after(
    tables: Tables,
    scratch: Ints,
    length: int,
    mean_ids: Ints,
    lookahead: bool,
    score_cache: Bits | None,
) -> float:
    """Score `length` tokens after a state and, with look-ahead, mean words after those."""
    factors = len(tables.last_cells)
    size, end = len(tables.first_cells) - factors, len(tables.first_cells) + (length - 1) * factors
    if lookahead:
        for at in range(size):
            scratch[end + at] = mean_ids[at % factors]
        length += tables.order - 1
    return sum_windows(tables, scratch, length, score_cache)


@inlined
def extend_state(
    tables: Tables,
    state: Ints,
    phrase: Ints,
    mean_ids: Ints,
    lookahead: bool,
    scratch: Ints,
    score_cache: Bits | None,
) -> float:
    """Return the score that a phrase adds, and move the state on in place.

    `scratch` needs room for the phrase and two states.
    """
    factors = len(tables.last_cells)
    size, score = len(tables.first_cells) - factors, 0.0
    lookahead = lookahead and tables.formula.needs_lookahead()
    looked_ahead = lookahead and _is_inside(state[size - factors])
    for at in range(size):
        scratch[at] = state[at]
    if looked_ahead:  # take back what the step before added for its mean words
        score -= _score_after(tables, scratch, 0, mean_ids, looked_ahead, score_cache)
    for at in range(len(phrase)):
        scratch[size + at] = phrase[at]
    for at in range(size):
        state[at] = scratch[len(phrase) + at]
    looks_ahead = lookahead and _is_inside(state[size - factors])
    score += _score_after(
        tables, scratch, len(phrase) // factors, mean_ids, looks_ahead, score_cache
    )
    if looked_ahead != looks_ahead:
        # Look-ahead is relative to that of the empty sentence. Otherwise the first word would pay
        # for N − 1 more windows than any other, and a search would prefer to have no word at all.
        for at in range(size):
            scratch[at] = BOS
        opening = _score_after(tables, scratch, 0, mean_ids, lookahead, score_cache)
        score += opening if looked_ahead else -opening
    return score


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
    score_cache: Bits | None = None,
) -> None:
    """Write the score that each phrase adds, and move its state on in place."""
    read = 0
    for number, state in enumerate(states):
        phrase = ids[read : read + lengths[number] * len(mean_ids)]
        scores[number] = extend_state(
            tables, state, phrase, mean_ids, lookahead, scratch, score_cache
        )
        read += len(phrase)
