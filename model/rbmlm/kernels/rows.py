"""The ways of storing a folded model's rows. Each is a subclass of `Tables`.

Kernels, the cache, exports and analyses reach the rows only through its methods.
"""

import abc
import math
from typing import NamedTuple

import numpy as np

from rbmlm.arrays import Doubles, Floats, Ints, Tensors
from rbmlm.kernels.compiler.jit import compiled_method
from rbmlm.kernels.formulas import FreeEnergy, NextWord
from rbmlm.kernels.simd import Vector, exp, load

# Products of float32 numbers stay normal while their logs stay within this.
MAX_REACH = 85.0
_FREE_ENERGY = FreeEnergy()


class _Arrays(NamedTuple):
    rows: Floats  # [cells, H in whole vectors]: W, in the subclass's form
    sides: Doubles  # [cells, 2]: a; and the reach, with max |b| added at position 0
    exp_bias: Floats  # [H in whole vectors]: exp(b), zero in the padding
    bias: Doubles  # [H]: b
    # [N × factors]: the cell of id 0, for each id of a window. A tuple's length is known when
    # compiling, so the loops over a window unroll, which doubles the speed.
    first_cells: tuple[int, ...]
    order: int
    in_logs: bool  # how the cache, the rows file and the wire name the subclass
    formula: FreeEnergy | NextWord


class Tables(_Arrays, abc.ABC):
    """What the scoring kernels read. Calling it gives the subclass that reads these rows.

    A cell is one word at one position: word × N + position. Its reach is max_j |W|, the most that
    it can add to a hidden unit, or infinity if its row must not be multiplied in float32.
    """

    def __new__(
        cls,
        rows: Floats,
        sides: Doubles,
        exp_bias: Floats,
        bias: Doubles,
        first_cells: tuple[int, ...],
        order: int,
        in_logs: bool,
        formula: FreeEnergy | NextWord = _FREE_ENERGY,
    ) -> "Tables":
        kind = LogTables if in_logs else ExpTables
        return super().__new__(
            kind, rows, sides, exp_bias, bias, first_cells, order, in_logs, formula
        )

    @staticmethod
    @abc.abstractmethod
    def encode(weights: Floats, reaches: Doubles) -> Tensors:
        """Return the cache's arrays for W [words, N, H]. Both arguments may be overwritten."""

    @abc.abstractmethod
    def decode(self, cells: Ints) -> Floats:
        """Return W of some cells, [cells, H]."""

    @compiled_method
    @abc.abstractmethod
    def load_exp(self, at: int) -> Vector:
        """Return exp(W) for the vector at an index of the flattened rows."""

    @compiled_method
    @abc.abstractmethod
    def pre_activation(self, ids: Ints, at: int, count: int, unit: int) -> float:
        """Return x of one hidden unit, for `count` ids of the window at ids[at], in float64."""


class ExpTables(Tables):
    """exp(W) as float32, so that scoring only multiplies."""

    @staticmethod
    def encode(weights: Floats, reaches: Doubles) -> Tensors:
        np.exp(weights, out=weights, dtype=np.float64, casting="same_kind")
        return {"rows": weights, "in_logs": np.array([False])}

    def decode(self, cells: Ints) -> Floats:
        weights: Floats = np.log(self.rows[cells, : len(self.bias)])
        return weights

    def load_exp(self, at: int) -> Vector:
        return load(self.rows, at)

    def pre_activation(self, ids: Ints, at: int, count: int, unit: int) -> float:
        x, product = self.bias[unit], 1.0
        for place in range(count):
            product *= self.rows[ids[at + place] * self.order + self.first_cells[place], unit]
            if place % 8 == 7:  # a ninth factor could leave float64's range
                x += math.log(product)
                product = 1.0
        return float(x + math.log(product))


class LogTables(Tables):
    """W itself, for a model with a weight whose exponential would not fit a float32."""

    @staticmethod
    def encode(weights: Floats, reaches: Doubles) -> Tensors:
        reaches[:] = np.inf
        return {"rows": weights, "in_logs": np.array([True])}

    def decode(self, cells: Ints) -> Floats:
        return self.rows[cells, : len(self.bias)]

    def load_exp(self, at: int) -> Vector:
        return exp(load(self.rows, at), MAX_REACH)

    def pre_activation(self, ids: Ints, at: int, count: int, unit: int) -> float:
        x = self.bias[unit]
        for place in range(count):
            x += self.rows[ids[at + place] * self.order + self.first_cells[place], unit]
        return float(x)


def tables_for(largest_weight: float) -> type[Tables]:
    """Choose how to store the rows of a model."""
    return ExpTables if largest_weight <= MAX_REACH else LogTables
