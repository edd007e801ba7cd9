"""Contrastive divergence on single n-grams: from the data (CD-k), or persistent chains (PCD)."""

import math
from typing import NamedTuple

from rbmlm.arrays import LANES, Bits, Floats, Ints
from rbmlm.kernels.compiler.jit import inlined, kernel
from rbmlm.kernels.simd import load, splat, store
from rbmlm.kernels.vector_math import exp, log_of_product, multiply_in
from rbmlm_training.kernels.draws import AliasTable, below, draw, uniform
from rbmlm_training.kernels.samplers import Sampler, sample_unit
from rbmlm_training.kernels.weights import (
    Optimizer,
    Weights,
    add_scaled,
    add_unit,
    bias_row,
    clear,
    unit_bias,
    update_dense,
    update_unit,
)

_DENSE_EVERY = 16  # n-grams between updates of the projections and b
_BOUND = 80.0
_SIGMOID_BOUND = 30.0  # keeps gradients and their squares clear of slow subnormal numbers
PROBES = 15
_DATA, _MODEL, _SHARED = range(3)


class ContrastiveWork(NamedTuple):
    """One thread's scratch space."""

    data: Ints  # [N, sub-blocks]: the n-gram's units
    fantasy: Ints  # [N, sub-blocks]: the units of the Markov chain's sample
    x: Floats  # [width]
    hidden: Floats  # [width]: a binary sample
    gradients: Floats  # [3, width]: for a unit in the data, in the sample, and in both
    dense_gradient: Floats


@inlined
def _read_window(weights: Weights, padded: Ints, start: int, visible: Ints) -> None:
    for position in range(weights.order):
        for block in range(visible.shape[1]):
            visible[position, block] = weights.units[padded[start + position], block]


@inlined
def _activate(weights: Weights, visible: Ints, x: Floats) -> None:
    for lane in range(0, weights.width, LANES):
        store(x, lane, load(weights.dense, bias_row(weights) + lane))
    for position in range(weights.order):
        for unit in visible[position]:
            add_unit(weights, unit, position, position + 1, x, 0, 1.0)


@inlined
def _hidden_means(weights: Weights, visible: Ints, work: ContrastiveWork, to: int) -> None:
    """Write p(h | visible) to a row of `gradients`."""
    _activate(weights, visible, work.x)
    for lane in range(0, weights.width, LANES):
        odds = exp(load(work.x, lane), _SIGMOID_BOUND)
        store(work.gradients, to * weights.width + lane, odds / (splat(1) + odds))
    for unit in range(weights.hidden, weights.width):
        work.gradients[to, unit] = 0


@kernel
def learn_windows(
    weights: Weights,
    work: ContrastiveWork,
    sampler: Sampler,
    optimizer: Optimizer,
    chains: Ints,
    padded: Ints,
    starts: Ints,
    stream: Bits,
) -> None:
    """Take one step for each n-gram. `chains` is [chains, N, sub-blocks], or empty for CD."""
    width, blocks = weights.width, weights.units.shape[1]
    gradients, dense = work.gradients, work.dense_gradient
    for number, start in enumerate(starts):
        _read_window(weights, padded, start, work.data)
        _hidden_means(weights, work.data, work, _DATA)
        chain = chains[below(stream, len(chains))] if len(chains) else work.data
        for position in range(weights.order):
            for block in range(blocks):
                work.fantasy[position, block] = chain[position, block]
        for step in range(sampler.gibbs_steps + 1):
            row = _DATA if step == 0 and len(chains) == 0 else _MODEL
            if row == _MODEL:
                _hidden_means(weights, work.fantasy, work, row)
            if step == sampler.gibbs_steps:
                break
            for unit in range(weights.hidden):
                work.hidden[unit] = uniform(stream) < gradients[row, unit]
            for position in range(weights.order):
                for block, current in enumerate(work.fantasy[position]):
                    work.fantasy[position, block] = sample_unit(
                        weights, sampler, work.hidden, block, position, current, stream
                    )

        for lane in range(0, width, LANES):
            positive = splat(0) - load(gradients, _DATA * width + lane)
            negative = load(gradients, _MODEL * width + lane)
            store(gradients, _DATA * width + lane, positive)
            store(gradients, _SHARED * width + lane, positive + negative)
        add_scaled(dense, bias_row(weights), gradients, _SHARED * width, width, 1.0)
        for position in range(weights.order):
            for block in range(blocks):
                real, sampled = work.data[position, block], work.fantasy[position, block]
                # One update if the two units are the same, and otherwise one for each.
                same, stop = real == sampled, position + 1
                for row in range(_SHARED if same else _DATA, _SHARED + same):
                    unit, bias = (real, -1.0) if row == _DATA else (sampled, 1.0 * (row == _MODEL))
                    update_unit(
                        weights,
                        unit,
                        position,
                        stop,
                        gradients,
                        row * width,
                        bias,
                        dense,
                        optimizer,
                    )
                if len(chains):
                    chain[position, block] = sampled
        if number % _DENSE_EVERY == _DENSE_EVERY - 1 or number == len(starts) - 1:
            update_dense(weights, dense, optimizer)


@kernel
def probe_windows(
    weights: Weights,
    work: ContrastiveWork,
    proposal: AliasTable,
    padded: Ints,
    starts: Ints,
    stream: Bits,
) -> float:
    """Return a summed, sampled pseudo-likelihood loss, since the true likelihood is intractable.

    In each n-gram, the true units at one random position compete with draws from the proposal.
    """
    loss = 0.0
    for start in starts:
        _read_window(weights, padded, start, work.data)
        _activate(weights, work.data, work.x)
        position = below(stream, weights.order)
        for block, real in enumerate(work.data[position]):
            add_unit(weights, real, position, position + 1, work.x, 0, -1.0)
            true_score = total = 0.0
            for probe in range(1 + PROBES):
                first, stop = weights.first_units[block], weights.first_units[block + 1]
                unit = draw(proposal, first, stop, stream) if probe else real
                clear(work.gradients, 0, weights.width)
                add_unit(weights, unit, position, position + 1, work.gradients, 0, 1.0)
                mantissas, exponents = splat(1), splat(0)
                for lane in range(0, weights.width, LANES):
                    odds = exp(load(work.x, lane) + load(work.gradients, lane), _BOUND)
                    mantissas, exponents = multiply_in(mantissas, exponents, splat(1) + odds)
                score = unit_bias(weights, unit, position) - proposal.log_q[unit]
                score += log_of_product(mantissas, exponents)
                true_score = true_score if probe else score
                total += math.exp(min(score - true_score, 700.0))
            loss += math.log(total)
            add_unit(weights, real, position, position + 1, work.x, 0, 1.0)
    return loss
