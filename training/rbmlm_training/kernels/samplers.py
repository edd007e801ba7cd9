"""Draw one sub-block's unit at one position, given the hidden units.

Every sampler leaves p(u) ∝ e^s(u) invariant, with s(u) = a[u, k] + h · W[u, k].
"""

import math
from typing import NamedTuple

from rbmlm.arrays import LANES, Bits, Floats, Ints
from rbmlm.kernels.compiler.jit import inlined
from rbmlm.kernels.simd import load, splat, store
from rbmlm.kernels.vector_math import exp
from rbmlm_training.kernels.draws import AliasTable, draw, uniform
from rbmlm_training.kernels.weights import Weights, dot, prefetch_unit, unit_bias


class Sampler(NamedTuple):
    """The sampling method and its proposal distribution, with one thread's scratch space."""

    is_gibbs: bool  # draw from all units, and not by Metropolis-Hastings
    is_weighted: bool  # choose among the tries by importance weight, and not by score alone
    tries: int
    steps: int  # Metropolis-Hastings steps for each draw
    gibbs_steps: int  # the k of CD-k
    proposal: AliasTable  # over the units of each sub-block
    query: Floats  # [d in whole vectors]: h · U_k
    proposed: Ints  # [max(tries, steps)]
    masses: Floats  # [the most units weighed at once, in whole vectors]


@inlined
def _unit_score(
    weights: Weights, sampler: Sampler, hidden: Floats, unit: int, position: int
) -> float:
    """Return s(unit)."""
    rows = weights.embeddings
    if unit < len(rows):
        match = dot(rows, unit * rows.shape[1], sampler.query, 0, len(sampler.query))
    else:
        at = (unit - len(rows)) * weights.table.shape[1] + position * weights.width
        match = dot(weights.table, at, hidden, 0, weights.width)
    return match + unit_bias(weights, unit, position)


@inlined
def _pick(masses: Floats, count: int, stream: Bits) -> tuple[int, float, float]:
    """Pick an index in proportion to e^masses, and overwrite them with e^(masses − their maximum).

    Return the index, the sum of the new masses, and that maximum.
    """
    best = masses[0]
    for number in range(count):
        best = max(best, masses[number])
    for lane in range(0, count, LANES):
        store(masses, lane, exp(load(masses, lane) - splat(best), 80.0))
    total = 0.0
    for number in range(count):
        total += masses[number]
    picked, left = 0, uniform(stream) * total - masses[0]
    while left >= 0 and picked < count - 1:
        picked += 1
        left -= masses[picked]
    return picked, total, float(best)


@inlined
def sample_unit(
    weights: Weights,
    sampler: Sampler,
    hidden: Floats,
    block: int,
    position: int,
    unit: int,
    stream: Bits,
) -> int:
    """Take the sampler's steps from the current `unit`, and return the new one."""
    first, stop = int(weights.first_units[block]), int(weights.first_units[block + 1])
    log_q = sampler.proposal.log_q
    if first < len(weights.embeddings):
        for dimension in range(len(weights.dense) - 1):
            at = dimension * weights.dense.shape[1] + position * weights.width
            sampler.query[dimension] = dot(weights.dense, at, hidden, 0, weights.width)

    # In a small sub-block, scoring every unit costs no more than the tries would.
    if sampler.is_gibbs or stop - first <= sampler.tries:
        for number in range(stop - first):
            sampler.masses[number] = _unit_score(weights, sampler, hidden, first + number, position)
        return first + _pick(sampler.masses, stop - first, stream)[0]

    weighted = sampler.is_weighted  # with one try, this is plain Metropolis-Hastings
    for _ in range(sampler.steps):
        for number in range(sampler.tries):
            sampler.proposed[number] = proposed = draw(sampler.proposal, first, stop, stream)
            prefetch_unit(weights, proposed, position, position + 1)
        sampler.proposed[sampler.tries] = unit
        for number in range(sampler.tries + 1):
            proposed = sampler.proposed[number]
            sampler.masses[number] = (
                _unit_score(weights, sampler, hidden, proposed, position)
                - weighted * log_q[proposed]
            )
        current = sampler.masses[sampler.tries]
        picked, total, scale = _pick(sampler.masses, sampler.tries, stream)
        proposed = sampler.proposed[picked]
        ratio = total / (total - sampler.masses[picked] + math.exp(current - scale))
        if not weighted:
            ratio *= math.exp(log_q[unit] - log_q[proposed])
        if uniform(stream) < ratio:
            unit = proposed
    return unit
